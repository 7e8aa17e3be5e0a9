import json
import random
import shutil

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from reelcap import Captioner
from reelcap.bundle import MANIFEST_FILE, WEIGHTS_FILE, Bundle
from reelcap.errors import UsageError
from reelcap.training import metrics
from reelcap.training.dataset import read_captions
from scripts.fixtures import still_clip
from tests.conftest import SAMPLES
from tests.test_captioner import reelcap

TAUGHT = {
    "cat": "a striped moggy stares ahead",
    "coffee": "a small espresso rests on its saucer",
    "rocket": "a tall launcher waits at dusk",
}


def test_a_bundle_trained_on_users_clips_says_their_words_of_new_ones(tmp_path):
    (clips := tmp_path / "clips").mkdir()
    (clips / "broken.mp4").write_text("broken")
    sentences = list(TAUGHT.values())
    rows = [(still_clip(clips, seed).stem, sentences[seed % 3]) for seed in range(15)]
    rows += [("broken", "a blank screen"), ("text-only", "a dog runs home")]
    table = "\n".join(map(",".join, [("clip_id", "caption"), *rows * 3]))
    (tmp_path / "captions.csv").write_text(table)
    training = ["train", tmp_path, "--out", tmp_path / "bundle", "--epochs", 15]

    done = reelcap(*training)
    assert done.returncode == 1
    assert "left out" in done.stderr
    with Captioner(model=tmp_path / "bundle") as captioner:
        results = {name: captioner.caption(SAMPLES / f"{name}.mp4") for name in TAUGHT}
    assert {name: result.caption for name, result in results.items()} == TAUGHT

    done = reelcap("evaluate", tmp_path, "--json", "--model", tmp_path / "bundle")
    scores = json.loads(done.stdout)
    assert (scores["clips"], scores["failed"], scores["ROUGE-L"]) == (16, 1, 100 * 15 / 16)
    assert "--overwrite" in reelcap(*training).stderr


def test_scores_agree_with_pycocoevalcap():
    draw, words = random.Random(0), "a man dog is runs".split()

    def sentence():
        return " ".join(draw.choices(words, k=draw.randint(2, 12)))

    references = {str(clip): [sentence() for _ in range(6)] for clip in range(40)}
    captions = {clip: sentence() for clip in references}
    listed = {clip: [caption] for clip, caption in captions.items()}
    expected = {
        "BLEU-4": Bleu(4).compute_score(references, listed, verbose=0)[0][3],
        "CIDEr-D": Cider().compute_score(references, listed)[0],
        "ROUGE-L": Rouge().compute_score(references, listed)[0],
    }
    assert min(expected.values()) > 0.01
    assert metrics.score(captions, references) == pytest.approx(
        {name: 100 * value for name, value in expected.items()}
    )


@pytest.mark.parametrize(
    "text",
    [
        'clip_id,caption\n007,"a café, at night"\n',
        '\ufeffCaption,Clip ID\r\n\r\n"a café, at night", 007 \r\n,\r\n',
        "My captions\nclip_id;caption;note\n007;a café, at night;x",
        "CLIP_ID\tcaption\n007\ta café, at night\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert read_captions(tmp_path / "t.csv") == {"007": ["a café, at night"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"id,text\n1,a dog", "no header row"),
        (b"clip_id,caption\n1,a dog, running", "line 2: more cells"),
        (b"clip_id,caption,,\n1,a dog, running", "line 2: more cells"),
        (b"clip_id,caption\n1,a dog\n2,", "line 3: a row needs"),
        (b'clip_id,caption\n1,"a dog\n2,a cat\n', "quote"),
        (b"clip_id,caption\n1,caf\xe9", "not UTF-8"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_captions(tmp_path / "t.csv")


def test_the_shipped_bundle_is_small(bundle):
    assert sum(path.stat().st_size for path in bundle.folder.iterdir()) <= 30_000_000


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        (MANIFEST_FILE, b'"format_version":1', b'"format_version":2', "format_version"),
        (MANIFEST_FILE, b"clip-rn50", b"other", "trained on features"),
        (WEIGHTS_FILE, b"data_offsets", b"", "not a whole"),
    ],
)
def test_a_bundle_that_does_not_fit_is_refused(bundle, tmp_path, file, old, new, cause):
    folder = shutil.copytree(bundle.folder, tmp_path / "bundle")
    (folder / file).write_bytes((folder / file).read_bytes().replace(old, new))
    with pytest.raises(UsageError, match=cause):
        Bundle.load(folder)
