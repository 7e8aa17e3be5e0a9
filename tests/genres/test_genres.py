import csv
import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import numpy as np
import pycrfsuite
import pytest

from reelcap import cli
from reelcap.bundles.encoders import MINILM
from reelcap.bundles.genre_bundle import GenreBundle, GenreMethod
from reelcap.bundles.vocabulary import Vocabulary
from reelcap.errors import UsageError
from reelcap.genres.dbn import log_joint
from reelcap.genres.tagger import GenreTagger
from reelcap.genres.terms import MAX_CHARACTERS, ngrams_of
from reelcap.inference import local
from reelcap.messages import Genre
from reelcap.models import hub
from reelcap.settings import SHIPPED_BUNDLES, SHIPPED_GENRE_BUNDLE, RuntimeSettings
from reelcap.speech.transcripts import NO_WORD, Transcript
from reelcap.training.genres.examples import common_terms, fit_tf_idf
from reelcap.training.genres.metrics import score
from reelcap.training.genres.train import train

METHODS = get_args(GenreMethod)
TOPICS = {
    "Cooking": "onion butter oven flour simmer garlic".split(),
    "Football": "goal penalty striker referee corner keeper".split(),
    "Weather": "rain cloud storm forecast wind frost".split(),
}
FILLER = "the and we now so very".split()
MATCH = "What a goal! The striker beats the keeper, and United lead in the second half."


def talks(count, seed, topics=TOPICS):
    """(text, genre) pairs, `count` of each genre."""
    choose = random.Random(seed).choices
    return [
        (" ".join(choose(words + FILLER, k=20)), genre)
        for genre, words in topics.items()
        for _ in range(count)
    ]


def write_table(path, pairs):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [(f"clip{number}", *pair) for number, pair in enumerate(pairs)]
        csv.writer(file).writerows([("clip_id", "transcript", "genre"), *rows])
    return path


def best(tagger, *said):
    return [genres[0].genre for genres in tagger.tag([Transcript(text) for text in said])]


def by_genre(genres):
    return {each.genre: each.score for each in genres}


@pytest.fixture(scope="module")
def embed():
    return local.load_text_encoder(MINILM, "cpu", RuntimeSettings())


@pytest.fixture(scope="module")
def shipped(embed):
    return GenreTagger(GenreBundle.load(SHIPPED_GENRE_BUNDLE), embed)


@pytest.fixture
def trained(embed, tmp_path):
    def trained(method, pairs, descriptions=None):
        said, genres = zip(*pairs, strict=True)
        transcripts = [Transcript(each) if isinstance(each, str) else each for each in said]
        train(method, transcripts, genres, embed, descriptions).save(tmp_path / method)
        return GenreTagger(GenreBundle.load(tmp_path / method), embed)

    return trained


@pytest.fixture
def command(embed, monkeypatch, capsys):
    """Runs `reelcap genres`; gives its status and its stdout."""
    monkeypatch.setattr(local, "load_text_encoder", lambda *_: embed)
    return lambda *words: (cli.main(["genres", *map(str, words)]), capsys.readouterr().out)


def test_the_sentence_network_gives_the_published_models_vectors(embed):
    # From transformers' BertModel, averaged over the tokens.
    vector = embed(["A longer text, which is run apart.", "This is an example sentence"])[1]
    assert vector[:4] == pytest.approx([0.0677, 0.0635, 0.0487, 0.0793], abs=3e-3)


def test_the_sentence_encoder_needs_no_network_once_cached(embed, monkeypatch):
    monkeypatch.delattr(hub, "hf_hub_download")
    again = local.load_text_encoder(MINILM, "cpu", RuntimeSettings())
    assert again(["hello"]) == pytest.approx(embed(["hello"]))


def test_the_shipped_model_knows_plain_cases(shipped):
    cases = {
        MATCH: "Sports",
        "The minister told parliament that the election will be held in May.": "News & Politics",
        "This sedan has a V6 engine, alloy wheels and low mileage.": "Autos & Vehicles",
        "Welcome back to Minecraft, today we fight the boss on our server.": "Gaming",
    }
    assert best(shipped, *cases) == list(cases.values())


def test_few_words_give_less_confidence_than_many(shipped):
    more = f"{MATCH} The referee gives a penalty, and the fans sing for their team's coach."
    tagged = shipped.tag([Transcript(text) for text in ("Goal!", MATCH, more)])
    word, sentence, passage = (by_genre(genres)["Sports"] for genres in tagged)
    assert word < sentence < passage


def test_a_transcript_without_words_has_no_genres_and_keeps_its_place(shipped):
    tagged = shipped.tag([Transcript(text) for text in ["", MATCH, " ♪ ... ♪ ", "odd \ud800 byte"]])
    assert [len(genres) for genres in tagged] == [0, 15, 0, 15]
    assert shipped.tag([]) == []


def test_scores_depend_on_neither_the_batch_nor_other_threads(shipped):
    transcripts = [Transcript(text) for text, _ in talks(3, seed=0)]
    with ThreadPoolExecutor(4) as threads:
        alone = [genres for (genres,) in threads.map(lambda t: shipped.tag([t]), transcripts)]
    for one, other in zip(alone, shipped.tag(transcripts), strict=True):
        assert by_genre(one) == pytest.approx(by_genre(other), abs=0.01)


@pytest.mark.parametrize("piece", [MATCH + " ", "a", "football足球", "a\u0301\u0316"])
def test_only_the_opening_of_a_huge_transcript_is_read(shipped, piece):
    opening = (piece * MAX_CHARACTERS)[:MAX_CHARACTERS]
    huge = Transcript(opening + " guitar" * 1_000_000)
    assert shipped.tag([huge]) == shipped.tag([Transcript(opening)]) != [[]]


@pytest.mark.parametrize("method", METHODS)
def test_each_method_trains_tags_and_evaluates(method, command, tmp_path):
    table, out = write_table(tmp_path / "train.csv", talks(12, seed=1)), tmp_path / "model"
    unseen = write_table(tmp_path / "dev.csv", talks(4, seed=2))
    assert command("train", table, "--out", out, "--method", method) == (0, "")

    status, printed = command("tag", unseen, "--json", "--genre-model", out)
    lines = [json.loads(line) for line in printed.splitlines()]
    assert (status, [line["clip_id"] for line in lines]) == (0, [f"clip{n}" for n in range(12)])
    for line in lines:
        scores = [genre["score"] for genre in line["genres"]]
        assert {genre["genre"] for genre in line["genres"]} == set(TOPICS)
        assert scores == sorted(scores, reverse=True)
        assert sum(scores) == pytest.approx(1)

    status, printed = command("evaluate", unseen, "--json", "--genre-model", out)
    perfect = {"transcripts": 12, "map": 1, "accuracy": 1, "ap": dict.fromkeys(TOPICS, 1)}
    assert (status, json.loads(printed)) == (0, perfect)


@pytest.mark.parametrize("method", METHODS)
def test_two_genres_of_one_transcript_each_are_enough(method, trained):
    tagger = trained(method, [("rain and wind " * 4, "wet"), ("sun and heat " * 4, "dry")])
    assert best(tagger, "wind and rain", "heat and sun") == ["wet", "dry"]


@pytest.mark.parametrize("method", METHODS)
def test_a_genre_with_one_transcript_is_kept(method, trained, caplog):
    tagger = trained(method, [*talks(8, seed=1), ("violin sonata " * 4, "Music")])
    music, weather = tagger.tag([Transcript("violin sonata"), Transcript("rain cloud")])
    assert by_genre(music)["Music"] > by_genre(weather)["Music"]
    assert "['Music']" in caplog.text


@pytest.mark.filterwarnings("error")
def test_many_genres_with_few_transcripts_train_quietly(trained):
    pairs = [(f"this is number {n}", f"genre {n % 20}") for n in range(30)]
    assert len(trained("fused", pairs).genres) == 20


@pytest.mark.parametrize("method", METHODS)
def test_scripts_without_spaces_can_be_learnt(method, trained):
    topics = {"料理": "鍋 塩 卵 焼く".split(), "กีฬา": "ฟุตบอล ประตู ทีม".split()}
    choose = random.Random(0).choices
    pairs = [("".join(choose(topics[genre], k=12)), genre) for genre in [*topics] * 8]
    assert best(trained(method, pairs), "卵焼く塩鍋", "ทีมฟุตบอลประตู") == list(topics)


def test_descriptions_steer_the_default_where_the_examples_say_nothing(trained):
    words = "violin piano guitar drums flute cello|dog cat horse rabbit sheep goat".split("|")
    pairs = [
        (word, label) for label, some in zip("AB", words, strict=True) for word in some.split()
    ]
    descriptions = {"A": ["musical instruments", "taxes"], "B": ["animals"]}
    plain, described = (
        by_genre(tagger.tag([Transcript("income taxes")])[0])
        for tagger in (trained("fused", pairs), trained("fused", pairs, descriptions))
    )
    assert described["A"] > plain["A"] + 0.05


def test_labels_that_mean_nothing_give_no_confidence(trained):
    choose = random.Random(0).choice
    tagger = trained("svm", [(text, choose("AB")) for text, _ in talks(60, seed=1)])
    tagged = tagger.tag([Transcript(text) for text, _ in talks(10, seed=2)])
    assert np.mean([genres[0].score for genres in tagged]) < 0.6


def test_training_again_gives_the_same_version_and_other_data_another(trained):
    versions = [trained("svm", talks(6, seed)).version for seed in (1, 1, 2)]
    assert versions[0] == versions[1] != versions[2]


def test_tf_idf_is_the_papers():
    documents = [ngrams_of(text) for text in ["a a a b", "a c c c c", "d"]]
    terms = common_terms(documents, min_count=4)
    columns, values = fit_tf_idf(terms, documents).row(ngrams_of("A, a; c z"))
    expected = np.array([(1 + np.log(2)) * np.log(3 / 2), np.log(3)])
    assert [terms[column] for column in columns] == ["a", "c"]
    assert values == pytest.approx(expected / np.linalg.norm(expected))


def test_the_dbn_is_a_distribution_over_the_next_word():
    said, genres = zip(*talks(12, seed=1), strict=True)
    bundle = train("dbn", [Transcript(text) for text in said], genres, embed=None)
    vocabulary, start = Vocabulary(bundle.terms), said[0].split()[:2]

    def joint(words):
        return np.exp(log_joint(vocabulary, bundle.arrays, words))

    assert sum(joint([*start, word]) for word in bundle.terms) == pytest.approx(joint(start), 1e-4)


def test_the_crf_scores_as_crfsuite_does(trained, monkeypatch):
    sequences, reference = [], pycrfsuite.Tagger()

    class CachedFeatures(pycrfsuite.Trainer):
        def append(self, features, labels):
            sequences.append(features)
            super().append(features, labels)

        def train(self, path):
            super().train(path)
            reference.open(path)

    monkeypatch.setattr(pycrfsuite, "Trainer", CachedFeatures)
    pairs = talks(4, seed=1)
    (genres,) = trained("crf", pairs).tag([Transcript(pairs[0][0])])
    reference.set(sequences[0])
    paths = np.array([reference.probability([label] * 20) for label in "012"])
    expected = dict(zip(TOPICS, paths / paths.sum(), strict=True))
    assert by_genre(genres) == pytest.approx(expected, rel=1e-3)


def test_only_the_confusion_crf_hears_the_other_candidates(trained):
    def misheard(text):
        slots = [{"um": 0.5, word.title(): 0.4, NO_WORD: 0.1} for word in text.split()]
        return Transcript("um " * len(slots), slots)

    pairs = [(misheard(text), genre) for text, genre in talks(8, seed=1)]
    unseen = [misheard(" ".join(words)) for words in TOPICS.values()]
    one_best, confusion = (
        [genres[0].genre for genres in trained(method, pairs).tag(unseen)]
        for method in ("crf", "crf-confusion")
    )
    assert confusion == list(TOPICS)
    assert len(set(one_best)) == 1


def test_average_precision_counts_silent_transcripts_against_the_model():
    def ranked(**scores):
        return [Genre(genre=genre, score=value) for genre, value in scores.items()]

    scores = score([ranked(a=0.9, b=0.1), ranked(a=0.6, b=0.4), []], ["a", "b", "a"])
    assert scores.ap == pytest.approx({"a": (1 + 2 / 3) / 2, "b": 1})
    assert (scores.map, scores.accuracy) == pytest.approx((11 / 12, 1 / 3))


def test_a_spreadsheets_table_with_huge_and_empty_cells_is_tagged(command, tmp_path, caplog):
    path, huge = tmp_path / "talks.csv", f"{MATCH}\r\n" * 5000
    path.write_bytes(f'\ufeffClip ID;Transcript\r\nlong;"{huge}"\r\n;\r\nquiet;\r\n'.encode())
    status, printed = command("tag", path)
    long, quiet = printed.splitlines()
    assert (status, quiet) == (0, "quiet\t")
    assert long.startswith("long\tSports 0.")
    assert "quiet has no genre: the transcript has no words" in caplog.text


@pytest.mark.parametrize(
    ("action", "rows", "reason"),
    [
        ("tag", "", "has no transcripts"),
        ("tag", ",hello,Music", "line 2: a row needs a clip_id"),
        ("tag", 'a,"hello,Music\nb,bye,Music', "check its quotes"),
        ("evaluate", "a,hello,", "line 2: a row needs a clip_id and a genre"),
        ("evaluate", "a,hello,Polka", "none of the model's genres"),
        ("train", "a,hello,Music\nb,...,News", "2 to 200 genres"),
        ("train", "a,hello,Music\nb,bye,music", "line 3: 'music' is spelt 'Music'"),
        ("train", "a,hello,Music\nb,bye,News", "no word is said 4 times"),
        pytest.param("train", "\n".join(f"a,hi,{n}" for n in range(300)), "not of 300", id="many"),
    ],
)
def test_a_wrong_table_is_wrong_usage(action, rows, reason, command, tmp_path, caplog):
    path = tmp_path / "wrong.csv"
    path.write_text(f"clip_id,transcript,genre\n{rows}\n")
    more = ["--out", tmp_path / "model", "--method", "svm"] if action == "train" else []
    assert command(action, path, *more) == (2, "")
    assert reason in caplog.text


def test_a_bundle_is_replaced_only_on_request(command, tmp_path):
    table = write_table(tmp_path / "train.csv", talks(5, seed=1))
    training = ["train", table, "--method", "dbn", "--out", tmp_path / "model"]
    assert [command(*training, *more)[0] for more in ([], [], ["--overwrite"])] == [0, 2, 0]


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("bundle.json", b'"format_version":1', b'"format_version":2', "format_version"),
        ("bundle.json", b'"minilm', b'"other', "trained on features other"),
        ("weights.safetensors", b"bias", b"bia", "damaged"),
    ],
)
def test_a_bundle_that_does_not_fit_is_refused(name, old, new, reason, tmp_path):
    GenreBundle.load(SHIPPED_GENRE_BUNDLE).save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old, new, 1))
    with pytest.raises(UsageError, match=reason):
        GenreBundle.load(tmp_path)


def test_a_folder_that_is_no_genre_bundle_is_refused(tmp_path):
    for folder in (tmp_path, SHIPPED_BUNDLES["msrvtt"]):
        with pytest.raises(UsageError, match="genre bundle"):
            GenreBundle.load(folder)


def test_serving_imports_nothing_heavy():
    script = """if True:
        import sys, numpy
        from reelcap.bundles.genre_bundle import GenreBundle
        from reelcap.genres.tagger import GenreTagger
        from reelcap.settings import SHIPPED_GENRE_BUNDLE
        from reelcap.speech.transcripts import Transcript
        bundle = GenreBundle.load(SHIPPED_GENRE_BUNDLE)
        tagger = GenreTagger(bundle, lambda texts: numpy.zeros((len(texts), 384)))
        assert tagger.tag([Transcript("hello")])[0]
        print(*{"torch", "openvino", "sklearn", "scipy", "pycrfsuite"} & sys.modules.keys())
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
