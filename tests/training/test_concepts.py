import numpy as np
import pytest

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.vocabulary import MARKERS
from reelcap.captioning.concepts import probability_true
from reelcap.errors import UsageError
from reelcap.training.concepts import learn
from reelcap.training.concepts.calibration import fit_truth
from reelcap.training.concepts.tables import Concept, ConceptData, Judgement
from reelcap.training.concepts.vocabulary import build_lexicon, tags_named
from tests.training.test_training import TAUGHT, captions, embedded, train, write_dataset


@pytest.fixture(autouse=True)
def few_replayed_scenes(monkeypatch):
    monkeypatch.setattr(learn, "_REPLAY_SCENES", 200)


def test_a_concept_captioner_is_trained_from_a_folder_and_a_table(tmp_path):
    (concepts := tmp_path / "concepts.csv").write_text(
        "concept,broader,caption\nmoggy,pet,a moggy\npet,,a pet"
    )
    own, model = write_dataset(tmp_path, range(15)), tmp_path / "bundle"
    assert train(own, "--concepts", concepts, "--out", model, "--epochs", 10) == 0
    results = embedded(model=model)
    assert captions(results) == TAUGHT
    assert {each.tag for each in results["cat"].tags} == {"moggy", "pet"}


def test_fine_tuning_teaches_its_clips_and_keeps_the_rest(tmp_path, bundle):
    own, model = write_dataset(tmp_path, range(0, 60, 3)), tmp_path / "tuned"
    before = captions(embedded())
    assert train(own, "--from", "general", "--out", model) == 0
    after = captions(embedded(model=model))
    assert after["cat"] == TAUGHT["cat"]
    assert ("coffee" in after["coffee"], after["rocket"]) == (True, before["rocket"])
    assert not {"moggy", "striped"} & {*f"{after['coffee']} {after['rocket']}".split()}
    assert after["cat"] != before["cat"]
    assert Bundle.load(model).manifest.words[: len(bundle.manifest.words)] == bundle.manifest.words


def test_a_result_worse_than_its_base_is_saved_only_on_request(tmp_path, caplog):
    own, other = write_dataset(tmp_path, range(12)), write_dataset(tmp_path / "b", range(12, 18))
    right = captions(embedded(model="msrvtt"))
    rows = [f"still-{seed},{[*right.values()][seed % 3]}" for seed in range(12, 18)]
    (other / "captions.csv").write_text("\n".join(["clip_id,caption", *rows]))
    arguments = [own, "--from", "msrvtt", "--held-back", other, "--out", out := tmp_path / "out"]
    assert train(*arguments) == 1
    assert ("--keep-worse" in caplog.text, list(out.iterdir())) == (True, [])
    assert train(*arguments, "--keep-worse") == 0
    assert Bundle.load(out).manifest.training["base"] == "9e9e786e8ca5"


def test_a_caption_names_its_concepts_by_any_wording_and_all_that_is_broader():
    concepts = {
        "dashcam": Concept("", "from a car", []),
        "sea lion": Concept("animal", "", []),
        "animal": Concept("", "", []),
    }
    said = ["sea lions swim", "a view from a car", "an animal"]
    lexicon = build_lexicon(said, concepts, None, min_count=1)
    named = tags_named([[text] for text in said[:2]], lexicon, concepts)
    assert [{*np.array(lexicon.tags)[row]} for row in named] == [
        {"sea lion", "animal", "swim"},
        {"dashcam"},
    ]


def test_calibration_learns_which_tags_are_true_more_often_than_they_are_named():
    lexicon = Lexicon([*MARKERS, "floor", "dog"], {}, ["floor", "dog"])
    random, judgements = np.random.default_rng(0), []
    for clip in map(str, range(400)):
        for word, share in [("floor", 0.9), ("dog", 0.4)]:
            is_false = random.random() > share
            judgements.append(Judgement(clip, word, True, is_false, word * is_false))
    named = np.full(2, 0.4)
    truth = fit_truth(judgements, {j.clip_id: named for j in judgements}, named, lexicon)
    assert probability_true(named, truth) == pytest.approx([0.9, 0.4], abs=0.05)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("dog,a dog\ndog,a dog", "line 3: 'dog' is listed above"), ("dog,", "line 2: give a concept")],
)
def test_a_wrong_table_of_concepts_is_refused_with_its_line(tmp_path, rows, cause):
    (table := tmp_path / "concepts.csv").write_text(f"concept,caption\n{rows}")
    with pytest.raises(UsageError, match=cause):
        ConceptData.load(table, tmp_path / "labels.csv", None)
