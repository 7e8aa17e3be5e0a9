from itertools import islice

from reelcap.sources.live.backlog import Backlog
from reelcap.sources.live.clips import LiveClip, utc
from reelcap.sources.live.folders import RunFolder


def stored(folder, source, start, size=100):
    clip = LiveClip(utc(start), utc(start + 10), source)
    (folder / clip.file_name).write_bytes(bytes(size))
    return clip


def test_a_full_backlog_drops_the_oldest_clips_of_its_largest_source_and_says_which(tmp_path):
    gaps = []
    backlog = Backlog(tmp_path, 250, gaps.append)
    backlog.add(stored(tmp_path, "large", 0))
    large = backlog.take("large")
    backlog.remove(next(large))
    for start in (10, 20, 30, 40):
        backlog.add(stored(tmp_path, "small", start, size=10))
        backlog.add(stored(tmp_path, "large", start))
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 250
    assert [(gap.source, gap.start_time.timestamp()) for gap in gaps] == [
        ("large", 10),
        ("large", 20),
    ]
    assert all("backlog_bytes" in gap.reason for gap in gaps)
    assert [taken.gap_seconds for taken in islice(large, 2)] == [20, 0]


def test_a_run_takes_over_the_finished_clips_of_an_ended_run_but_not_of_a_live_one(tmp_path):
    live, ended = RunFolder(tmp_path, is_durable=True), RunFolder(tmp_path, is_durable=True)
    busy, left = stored(live.path, "a", 0), stored(ended.path, "b", 0)
    (ended.path / "notes.txt").write_text("mine")
    ended.close()
    assert RunFolder(tmp_path, is_durable=True).clips() == [left]
    assert live.clips() == [busy]
    assert [path.name for path in ended.path.iterdir()] == ["notes.txt"]
