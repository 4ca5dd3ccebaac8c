import gzip
import json
import math
import os
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import limits
from monitor.config.sources import FileConfig
from monitor.formats.message import Message
from monitor.sources import cursors, files, rotation, tail
from tests.sources.intake import FakeIntake, bodies


def text(numbers):
    return "".join(json.dumps(body) + "\n" for body in bodies(numbers)).encode()


class Follower:
    """A file source, stepped by hand."""

    def __init__(self, folder, pattern):
        self.config, self.intake = FileConfig(folder / pattern), FakeIntake()
        self.log, self.written = folder / "app.jsonl", 0
        self.source = None

    def write(self, lines, path=None):
        with (path or self.log).open("ab") as log:
            log.write(text(range(self.written, self.written + lines)))
        self.written += lines

    def stop(self):
        if self.source:
            self.source.close()
        self.source = None

    def read(self):
        self.source = self.source or files.FileSource(self.config, self.intake)
        for _ in range(3):
            self.source._next_scan = 0
            while self.source.read():
                pass
        return self.intake.messages

    def check(self):
        self.read()
        assert self.intake.ids == list(range(self.written))


@pytest.fixture
def follow(tmp_path):
    followers = []

    def follow(pattern="*.jsonl", folder=tmp_path):
        followers.append(Follower(folder, pattern))
        followers[-1].read()
        return followers[-1]

    yield follow
    for follower in followers:
        follower.stop()


def pack(path):
    packed = path.with_name(path.name + ".gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    shutil.copystat(path, packed)
    path.unlink()


def rotate(how, log, old):
    if "rename" in how:
        log.rename(old)
    else:
        shutil.copyfile(log, old)
        log.write_bytes(b"")
    if "gzip" in how:
        pack(old)


ROTATIONS = ["rename", "rename, gzip", "copytruncate", "copytruncate, gzip"]


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("pattern", ["app.jsonl", "*.jsonl*"])
@pytest.mark.parametrize("how", ROTATIONS)
def test_rotation_loses_and_repeats_no_line(follow, tmp_path, how, pattern, running):
    follower = follow(pattern)
    for turn in range(3):
        follower.write(40)
        follower.check()
        if not running:
            follower.stop()
        follower.write(7)
        rotate(how, follower.log, tmp_path / f"app.jsonl.{turn}")
        follower.write(200 * turn)  # from nothing to past the old offset
        follower.check()


@pytest.mark.parametrize("read_before", [0, 40])
@pytest.mark.parametrize("how", ROTATIONS)
@pytest.mark.parametrize(
    "name", ["app.jsonl.{}", "app.jsonl-2027010{}", "app-2027-01-0{}T10-00-00.000.jsonl"]
)
def test_a_downtime_of_several_rotations_loses_no_line(follow, tmp_path, name, how, read_before):
    (old := tmp_path / name.format(9)).write_bytes(text([-1]))
    os.utime(old, (0, time.time() - 3600))
    follower = follow("app.jsonl")
    follower.write(read_before)
    follower.check()
    follower.stop()
    for turn in (1, 2, 3):
        follower.write(30)
        rotate(how, follower.log, tmp_path / name.format(turn))
    for other in ("app-2.jsonl", "app.jsonl_2", "app.jsonl.bak", "apple.jsonl.1"):
        (tmp_path / other).write_bytes(text([-2]))
    follower.write(5)
    follower.check()
    assert follower.intake.position()["lost"] == 0


def test_daily_logs_that_were_gzipped_in_a_downtime_are_read(follow, tmp_path):
    follower = follow("app-*.jsonl")
    follower.stop()
    for day in (1, 2):
        follower.write(30, path := tmp_path / f"app-2027-01-0{day}.jsonl")
        pack(path)
    follower.check()


@pytest.mark.parametrize("name", ["app.jsonl.1", "app.old"])
def test_a_log_that_had_long_been_quiet_is_followed_through_a_rotation(follow, tmp_path, name):
    follower = follow("app.jsonl")
    follower.write(5)
    os.utime(follower.log, (0, time.time() - 3 * 86_400))
    follower.check()
    follower.stop()
    follower.write(5)
    follower.log.rename(tmp_path / name)
    follower.write(5)
    follower.check()


@pytest.mark.parametrize("fate", ["deleted", "overwritten", "gzipped"])
def test_lines_that_were_seen_and_go_unread_count_as_lost(follow, tmp_path, monkeypatch, fate):
    monkeypatch.setattr(tail, "CHUNK", 4096)
    monkeypatch.setattr(rotation, "MISSING_SECONDS", 0)
    follower = follow()
    follower.written = 1000  # so that all lines are equally long
    follower.write(1000)
    follower.write(1000, unopened := tmp_path / "other.jsonl")
    follower.source._next_scan = 0
    follower.source.read()
    follower.stop()
    for path in (follower.log, unopened):
        if fate == "gzipped":
            pack(path)
        elif fate == "deleted":
            path.unlink()
        else:
            path.write_bytes(b"")
    follower.write(3000)
    for _ in range(2):
        unread = 5000 - len(follower.read())
        assert unread == 0 if fate == "gzipped" else unread > 1800
        assert follower.intake.position()["lost"] == pytest.approx(unread, rel=0.01)
        follower.stop()


@pytest.mark.parametrize("pattern", ["app.jsonl", "app.jsonl*"])
@settings(max_examples=100)
@given(
    st.lists(st.sampled_from(["write", "write", "read", "stop", "pack", *ROTATIONS]), max_size=25)
)
def test_any_history_of_a_log_is_read_exactly_once(tmp_path_factory, pattern, steps):
    folder = tmp_path_factory.mktemp("logs")
    follower = Follower(folder, pattern)
    follower.read()
    for turn, step in enumerate(steps):
        if step == "write":
            follower.write(1 + turn * 7 % 60)
        elif step == "pack":
            for path in folder.glob("app.jsonl.*[0-9]"):
                pack(path)
        elif step in ("read", "stop"):
            getattr(follower, step)()
        elif follower.log.exists():
            rotate(step, follower.log, folder / f"app.jsonl.{turn}")
    follower.check()
    follower.stop()
    assert not any(cursor.unread for cursor in stored_as_missing(follower))


def stored_as_missing(follower):
    return cursors.FilePosition(follower.intake.position(), "").cursors(cursors.MISSING)


def test_a_copy_waits_until_its_original_is_truncated(follow, tmp_path):
    follower = follow("*.jsonl*")
    follower.write(50)
    follower.check()
    shutil.copyfile(follower.log, tmp_path / "app.jsonl.1")
    follower.write(3)  # never reaches the copy
    follower.check()
    follower.log.write_bytes(b"")
    follower.write(5)
    follower.check()


def test_files_with_the_same_lines_both_count(follow, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "COPY_QUIET", 0)
    follower = follow()
    for name in ("a", "b"):
        (tmp_path / f"{name}.jsonl").write_bytes(text([1, 2]))
        follower.read()
    assert follower.intake.ids == [1, 1, 2, 2]


def test_a_refill_that_starts_with_the_same_line_is_read_from_its_start(follow):
    follower = follow()
    follower.log.write_bytes(text([0, 1, 2]))
    follower.read()
    follower.log.write_bytes(text([0, 3, 4, 5]))
    follower.read()
    assert follower.intake.ids == [0, 0, 1, 2, 3, 4, 5]


def test_a_writer_may_go_on_in_a_file_that_was_moved_away_or_deleted(follow, tmp_path):
    follower = follow()
    follower.write(5)
    follower.check()
    (tmp_path / "archive").mkdir()
    moved = follower.log.rename(tmp_path / "archive" / "old")
    follower.write(5, moved)
    follower.check()
    follower.write(5, moved)
    moved.unlink()
    follower.check()
    assert not follower.source._tails


def test_a_file_replaced_by_a_longer_copy_is_continued(follow, tmp_path):
    follower = follow()
    follower.write(5)
    follower.check()
    draft = shutil.copyfile(follower.log, tmp_path / ".draft")
    follower.write(5, draft)
    draft.replace(follower.log)
    follower.check()


def test_a_half_written_line_waits_and_a_whole_one_needs_no_newline(follow):
    follower = follow()
    follower.log.write_bytes(b'{"id": 0, "scores": [0.5, 0.5]')
    assert follower.read() == []
    follower.stop()
    for more, ids in ((b"}", [0]), (b'\r\n\n{"id": 1}\n', [0, 1])):
        with follower.log.open("ab") as log:
            log.write(more)
        follower.read()
        assert follower.intake.ids == ids


def test_an_overlong_line_is_one_message_of_bounded_size(follow, monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES", 1000)
    monkeypatch.setattr(tail, "CHUNK", 256)
    follower = follow()
    follower.log.write_bytes(text([0]) + b"x" * 9000 + b"\n" + text([1]))
    for _ in range(5):
        messages = follower.read()
    first, overlong, last = (message.body for message in messages)
    assert (first, last) == (text([0]), text([1]))
    assert 1000 < len(overlong) < 2000


def test_the_hole_that_a_truncation_leaves_is_no_part_of_a_line(follow):
    follower = follow()
    with follower.log.open("wb", buffering=0) as log:
        log.write(text(range(100)))
        follower.read()
        os.truncate(follower.log, 0)
        log.write(text([100]))
    follower.written = 101
    follower.check()


def test_lines_there_at_the_first_start_are_a_backlog(follow, tmp_path):
    (tmp_path / "app.jsonl").write_bytes(text([0, 1]))
    (tmp_path / "old.jsonl.gz").write_bytes(gzip.compress(text([2])))
    follower = Follower(tmp_path, "*.jsonl*")
    files.FileSource(follower.config, follower.intake)  # dies before it reads
    follower.written, began = 3, time.time()
    follower.write(1)
    times = {json.loads(message.body)["id"]: message.time for message in follower.read()}
    follower.stop()
    assert times == {0: -math.inf, 1: -math.inf, 2: -math.inf, 3: pytest.approx(began, abs=30)}


def test_lines_of_a_downtime_are_spread_over_it(follow, monkeypatch):
    now = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - 10_000)
        follower = follow()
    follower.stop()
    follower.written = 100
    follower.write(100)
    os.utime(follower.log, (now, now - 2000))
    expected = [now - 10_000 + 80 * line for line in range(1, 101)]
    assert [message.time for message in follower.read()] == pytest.approx(expected, abs=1)


def many_files(follower, folder, count):
    """Of two lines each, with every tenth one gzipped. The oldest comes first."""
    now = time.time()
    for index in range(count):
        follower.write(2, path := folder / f"scores.{index:04}.jsonl")
        os.utime(path, (now, now - 200 + index / 100))
        if index % 10 == 9:
            pack(path)
    return sorted(folder.glob("scores.*"))


def touch_all(follower, paths):
    for path in paths:
        path.touch()


def append_to_the_oldest(follower, paths):
    follower.write(3, paths[0])


def add_an_old_one(follower, paths):
    follower.write(3, late := paths[0].with_name("late.jsonl"))
    os.utime(late, (0, time.time() - 86_400))


def restore_from_a_backup(follower, paths):
    contents = {path: path.read_bytes() for path in paths}
    for path in paths:
        path.unlink()
    for path in reversed(paths):  # so that reused inodes go to other files
        path.write_bytes(contents[path])


def unmount_for_a_while(follower, paths):
    (away := paths[0].with_name("away")).mkdir()
    moved = [path.rename(away / path.name) for path in paths]
    follower.read()
    follower.stop()
    for path, original in zip(moved, paths, strict=True):
        path.rename(original)


CHANGES = [
    touch_all,
    append_to_the_oldest,
    add_an_old_one,
    restore_from_a_backup,
    unmount_for_a_while,
]


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_each_row_of_600_files_counts_once_whatever_a_downtime_brings(follow, tmp_path, change):
    follower = follow("*.jsonl*")
    paths = many_files(follower, tmp_path, 600)
    follower.check()
    follower.stop()
    change(follower, paths)
    follower.check()
    follower.stop()
    follower.check()


def test_only_the_files_that_changed_are_stored_again(follow, tmp_path, monkeypatch):
    monkeypatch.setattr(rotation, "MISSING_SECONDS", 0)
    follower = follow("*.jsonl*")
    paths = many_files(follower, tmp_path, 50)
    follower.check()
    follower.stop()
    follower.read()
    assert not named_in(follower.intake.changed)
    follower.write(1, paths[0])
    follower.check()
    assert named_in(follower.intake.changed) == [paths[0]]
    for path in paths[1:]:
        path.unlink()
    follower.read()
    follower.write(1, paths[0])
    follower.check()
    assert named_in(follower.intake.position()) == [paths[0]]


def named_in(position):
    return [Path(value[0]) for value in position.values() if isinstance(value, list)]


@pytest.fixture
def upgraded(tmp_path):
    """A follower with a position of state format 1, and the files that it describes.

    Version 0.1.0 wrote it, having read 520 files of two lines, then a third line in the last
    but one, which was then moved out of the folder. Only paths and inodes are put right here.
    """
    saved = json.loads(gzip.decompress(Path(__file__).with_name("format-1.json.gz").read_bytes()))
    (logs := tmp_path / "logs").mkdir()
    follower, position = Follower(logs, "*.jsonl*"), saved["position"]
    for name, (content, mtime) in saved["files"].items():
        (tmp_path / name).write_bytes(content.encode("latin-1"))
        os.utime(tmp_path / name, (mtime, mtime))
    for cursor in position["cursors"]:
        path = logs / Path(cursor[0]).name
        cursor[:2] = str(path), tail.inode_of(path.stat())
    assert len(position["cursors"]) == 500 < len(list(logs.iterdir()))
    assert position["orphans"]
    follower.intake.take([Message(text([number])) for number in range(saved["rows"])], position)
    follower.written = saved["rows"]
    yield follower, sorted(logs.iterdir())
    follower.stop()


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_a_position_of_format_1_resumes_and_then_covers_every_file(upgraded, tmp_path, change):
    follower, paths = upgraded
    follower.write(2, paths[-2])
    follower.write(2)
    (tmp_path / "away.jsonl").rename(follower.log.with_name("back.jsonl"))
    follower.check()
    assert not follower.intake.position().keys() & {"cursors", "horizon", "orphans", "started"}
    follower.stop()
    change(follower, paths)
    follower.check()


@pytest.mark.parametrize("mount_point", [True, False])
def test_a_position_of_format_1_waits_for_a_volume_that_is_away(upgraded, tmp_path, mount_point):
    follower, logs = upgraded[0], tmp_path / "logs"
    logs.rename(tmp_path / "unmounted")
    if mount_point:
        logs.mkdir()
    follower.read()
    follower.stop()
    (tmp_path / "unmounted").replace(logs)
    follower.write(1)
    follower.check()


def times(follower):
    return [message.time for message in follower.read()]


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("name", ["old.jsonl", "old.jsonl.gz"])
@pytest.mark.parametrize("age", [600, 86_400])
def test_an_old_log_that_is_moved_in_is_a_backlog(follow, tmp_path, name, age, running):
    follower = follow("*.jsonl*")
    if not running:
        follower.stop()
    encode = gzip.compress if name.endswith(".gz") else bytes
    (draft := tmp_path / "draft").write_bytes(encode(text([0, 1])))
    os.utime(draft, (0, time.time() - age))
    draft.rename(tmp_path / name)
    assert times(follower) == [-math.inf] * 2
    with (tmp_path / name).open("ab") as log:
        log.write(encode(text([2])))
    assert times(follower)[2:] == [pytest.approx(time.time(), abs=30)]


def written_over_an_hour(follower):
    follower.write(100)
    os.utime(follower.log, (0, time.time() - 3600))
    follower.read()
    follower.write(100)
    follower.check()
    return follower.log.read_bytes()


@pytest.mark.parametrize("original", ["live", "grown", "long gone"])
@pytest.mark.parametrize("name", ["copy.jsonl", "copy.jsonl.gz"])
def test_a_copy_of_a_log_that_was_followed_does_not_count_again(
    follow, tmp_path, monkeypatch, name, original
):
    monkeypatch.setattr(rotation, "MISSING_SECONDS", 0)
    follower = follow("*.jsonl*")
    content = written_over_an_hour(follower)
    if original == "long gone":
        follower.log.unlink()
    follower.write(0 if original == "live" else 100)
    follower.check()
    follower.stop()
    content = gzip.compress(content) if name.endswith(".gz") else content
    for part in (content[:300], content[300:]):  # as `cp` writes it
        with (tmp_path / name).open("ab") as copy:
            copy.write(part)
        follower.check()
    monkeypatch.setattr(files, "COPY_QUIET", 0)
    follower.write(5)
    follower.check()
    assert follower.source.lag == 0


def test_each_file_of_a_batch_job_is_live_whatever_its_size(follow, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "COPY_QUIET", 0)
    follower = follow("*.jsonl*")
    written_over_an_hour(follower)
    batch = text(range(1000, 21_000))
    for name, content in [("a", batch), ("b", batch), ("c.gz", gzip.compress(batch))]:
        (tmp_path / f"batch.jsonl.{name}").write_bytes(content)
        assert min(times(follower)[200:]) > time.time() - 60
    assert len(follower.intake.messages) == 200 + 3 * 20_000


@pytest.mark.parametrize(("age", "live"), [(None, True), (86_400, True), (7 * 86_400, False)])
def test_a_gzip_file_tells_its_own_age(follow, tmp_path, age, live):
    follower = follow("*.gz")
    (tmp_path / "a.gz").write_bytes(gzip.compress(text([0]), mtime=time.time() - age if age else 0))
    assert times(follower) == [pytest.approx(time.time(), abs=30) if live else -math.inf]


def test_a_copy_that_gets_its_old_mtime_last_is_a_backlog(follow):
    follower = follow()
    follower.log.touch()
    follower.read()
    follower.write(2)
    os.utime(follower.log, (0, time.time() - 3600))
    assert times(follower) == [-math.inf] * 2


def test_a_file_that_is_moved_in_once_it_is_complete_keeps_its_time(follow, tmp_path):
    follower, written = follow(), time.time() - 60
    follower.write(2, draft := tmp_path / "draft")
    os.utime(draft, (0, written))
    draft.rename(follower.log)
    assert times(follower) == [pytest.approx(written, abs=0.01)] * 2


@pytest.mark.parametrize("mistake", ["typo/*.jsonl", "*.log", "."])
def test_what_a_mended_glob_finds_is_a_backlog(follow, tmp_path, mistake):
    follower = follow(mistake)
    follower.stop()
    follower.write(2)  # a live log, whose mtime is always recent
    follower.config = FileConfig(tmp_path / "*.jsonl")
    assert times(follower) == [-math.inf] * 2


def test_what_both_globs_match_is_no_backlog(follow, tmp_path):
    follower = follow()
    follower.stop()
    follower.write(1)
    follower.config = FileConfig(tmp_path / "*.jsonl*")
    assert times(follower) == [pytest.approx(time.time(), abs=30)]


def test_a_gzip_file_is_read_as_it_grows(follow, tmp_path):
    follower = follow("*.gz")
    packed = gzip.compress(text(range(40_000)))
    for part in (packed[:1], packed[1:5], packed[5:30_000], packed[30_000:]):
        with (tmp_path / "a.jsonl.gz").open("ab") as log:
            log.write(part)
        follower.read()
    follower.written = 40_000
    follower.check()
    assert follower.source.problem is None


@pytest.mark.parametrize(
    ("name", "cause"), [("a.csv", "follows JSON Lines only"), ("a.gz", "Not a gzipped file")]
)
def test_a_bad_file_is_named_and_stops_no_other(follow, tmp_path, name, cause):
    follower = follow("*")
    (tmp_path / name).write_text("score\n0.5\n")
    os.mkfifo(tmp_path / "pipe")
    follower.write(3)
    follower.check()
    assert name in follower.source.problem
    assert cause in follower.source.problem
    (tmp_path / name).unlink()
    follower.check()
    assert follower.source.problem is None


def test_a_folder_that_comes_later_holds_no_backlog(follow, tmp_path):
    follower = follow(folder=tmp_path / "logs")
    assert "logs does not exist" in follower.source.problem
    (tmp_path / "logs").mkdir()
    follower.write(1)
    assert follower.read()[0].time == pytest.approx(time.time(), abs=30)


def test_a_folder_with_brackets_and_a_link_to_the_log(follow, tmp_path):
    (folder := tmp_path / "logs [old]").mkdir()
    follower = follow(folder=folder)
    (folder / "current.jsonl").symlink_to(follower.log)
    follower.write(3)
    follower.check()


def test_lag_estimates_the_unread_lines(follow):
    follower = follow()
    follower.written = 100_000
    follower.write(100_000)
    follower.source._next_scan = 0
    follower.source.read()
    assert follower.source.lag == pytest.approx(100_000 - len(follower.intake.messages), abs=2)
    follower.read()
    assert follower.source.lag == 0
