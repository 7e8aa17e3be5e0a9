import numpy as np
import pytest

from reelcap.errors import UsageError
from reelcap.training.teaching.answers import Answer, Journal
from reelcap.training.teaching.labels import Span, append_labels, read_labels
from reelcap.training.teaching.selection import hold_back, most_informative, sample
from reelcap.training.teaching.vetting import fitting_labels
from reelcap.util.arrays import unit

FIRST, SECOND = Span("=café; 1.mp4", 0, 2.5), Span("b/b.mp4", 10, 20)
HEADER = "video,start_seconds,end_seconds,caption\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_rows_are_added_to_a_table_as_a_spreadsheet_saved_it(tmp_path, encoding, delimiter):
    rows = [
        "Checked in May",
        "Caption|Notes|Video|Start seconds|End seconds|Teacher caption",
        'A Moggy.|sure|"\'=café; 1.mp4"|0|2,5|a dog',
    ]
    (path := tmp_path / "labels.csv").write_text(
        "\r\n".join(rows).replace("|", delimiter), encoding
    )
    saved = path.read_bytes()
    append_labels(path, {FIRST: "a dog", SECOND: "a café"})
    assert path.read_bytes().startswith(saved)
    assert [(each.span, each.caption, each.is_corrected) for each in read_labels(path)] == [
        (FIRST, "a moggy", True),
        (SECOND, "a café", False),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (",0,1,a cat", "a row needs a video"),
        ("a.mp4,0:05,9,a cat", "start_seconds is '0:05'"),
        ("a.mp4,5,2,a cat", "start_seconds must be"),
        ("a.mp4,nan,2,a cat", "start_seconds must be"),
    ],
)
def test_a_wrong_label_is_refused_with_its_line(tmp_path, row, cause):
    (path := tmp_path / "labels.csv").write_text(HEADER + row)
    with pytest.raises(UsageError, match=f"line 2: {cause}"):
        read_labels(path)


def test_answers_outlive_a_kill_and_a_deleted_row_stays_deleted(tmp_path):
    Journal(path := tmp_path / "labels.csv").add(Answer(span=FIRST, teacher="t", sentence="a cat"))
    with (tmp_path / "labels.answers.jsonl").open("a") as file:
        file.write('\n{"span": {"vid')
    Journal(path).update_labels(str)
    assert [each.span for each in read_labels(path)] == [FIRST]
    assert "\n'=café" in path.read_text()

    path.write_text(HEADER)
    Journal(path).add(Answer(span=SECOND, teacher="t", sentence="a dog"))
    Journal(path).update_labels(str)
    assert [each.span for each in read_labels(path)] == [SECOND]
    assert Journal(path).asked_of("t") == {FIRST, SECOND}


def test_questions_go_to_unsure_scenes_and_never_to_one_like_another():
    kinds = np.repeat(np.arange(4), 5)
    vectors = unit(np.eye(8)[kinds] + 0.01 * np.random.default_rng(0).normal(size=(20, 8)))
    confidences = np.array([0.9, 0.2, 0.1, 0.6])[kinds]
    chosen = most_informative(vectors, confidences, labelled=np.eye(8)[[2]], count=10)
    assert kinds[chosen].tolist() == [1, 3, 0]


def test_the_candidates_are_few_and_come_from_all_of_a_long_video():
    drawn = sample(((Span("a", start, start + 1), None) for start in range(50_000)), 300)
    counts = np.bincount([int(span.start_seconds) // 5000 for span in drawn])
    assert (len(drawn), counts.min() > 200) == (3000, True)


@pytest.mark.parametrize("sizes", [[3] * 20, [40, 5, 5, 30], [30, 20]])
def test_whole_videos_are_held_back(sizes):
    spans = {Span(f"{n}.mp4", t, t + 1) for n, size in enumerate(sizes) for t in range(size)}
    held_back = hold_back(spans)
    assert 0 < len(held_back) < len(spans) / 2
    assert {s.video for s in held_back}.isdisjoint(s.video for s in spans - held_back)


def test_of_a_single_video_the_end_is_held_back():
    spans = [Span("a.mp4", start, start + 1) for start in range(20)]
    assert hold_back(spans) == set(spans[16:])


def test_a_label_that_does_not_fit_its_picture_gives_way_to_those_of_like_scenes():
    kinds = np.repeat([0, 1], 12)
    scenes = np.eye(3)[kinds]
    pictures = np.eye(3)[[0] * 24]  # The second kind's sentences would fit the first too.
    sentences = np.eye(3)[[2, 0, *[2] * 10, *[0] * 12]]
    chosen = fitting_labels(scenes, pictures, sentences)
    assert chosen[:12] == [[1]] * 12
    assert [rows[0] for rows in chosen[12:]] == list(range(12, 24))
