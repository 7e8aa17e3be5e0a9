import json
import random
import shutil

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from reelcap import cli
from reelcap.training import caption_metrics, meteor
from tests.conftest import lacking


def made_up(clips):
    draw, words = random.Random(0), "a man guy dog dogs is runs".split()

    def sentence():
        return " ".join(draw.choices(words, k=draw.randint(2, 12)))

    references = {str(clip): [sentence() for _ in range(6)] for clip in range(clips)}
    return {clip: sentence() for clip in references}, references


def test_scores_agree_with_pycocoevalcap():
    if not meteor.is_available():
        lacking(meteor.HOW_TO_GET)
    captions, references = made_up(40)
    captions |= {"0": references["0"][0], "1": ""}  # a perfect match, and a clip that failed
    listed = {clip: [caption] for clip, caption in captions.items()}
    expected = {
        "BLEU-4": Bleu(4).compute_score(references, listed, verbose=0)[0][3],
        "METEOR": Meteor().compute_score(references, listed)[0],
        "CIDEr-D": Cider().compute_score(references, listed)[0],
        "ROUGE-L": Rouge().compute_score(references, listed)[0],
    }
    assert min(expected.values()) > 0.01
    scores = caption_metrics.score(captions, references, meteor.meteor)
    assert {name: s.value / 100 for name, s in scores.items()} == pytest.approx(expected)
    assert all(score.low < score.value < score.high for score in scores.values())


def test_an_interval_is_two_standard_errors_either_way():
    captions, references = made_up(400)
    each = 100 * Rouge().compute_score(references, {c: [t] for c, t in captions.items()})[1]
    score = caption_metrics.score(captions, references)["ROUGE-L"]
    assert score.high - score.low == pytest.approx(2 * 1.96 * np.std(each) / 400**0.5, rel=0.1)


@pytest.mark.parametrize(("java", "cause"), [("absent", "needs Java"), ("java", "program failed")])
def test_anyones_captions_are_scored_even_if_java_is_missing_or_broken(
    tmp_path, monkeypatch, capsys, caplog, java, cause
):
    (tmp_path / java).symlink_to(shutil.which("false"))
    (tmp_path / "captions.csv").write_text("clip_id,caption\na,a dog runs home\nb,two cats sleep")
    (theirs := tmp_path / "theirs.csv").write_text("clip_id,caption\na,A dog runs home.\nb,")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert cli.main(["evaluate", str(tmp_path), "--captions", str(theirs), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["ROUGE-L"], scores["intervals"]["ROUGE-L"]) == (50, [0, 100])
    assert "METEOR" not in scores
    assert cause in caplog.text
