"""An edit in place: kills, undoing, purging, recorders, and the lists of episodes that outlive it."""

import contextlib
import json
import os
import shutil
import signal

import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.formats.identity import Identities
from rlds_bridge.formats.marks import Mark, marks_of_each, write_marks
from rlds_bridge.formats.registry import open_reader
from rlds_logger import EpisodeLogger
from support.kills import stopped_at_each_change
from support.lerobot_sets import make, tree_bytes
from support.marked_frames import record


@pytest.fixture
def log(tmp_path):
    return record(tmp_path / "log", (2, 3, 4))


def desks(root):
    metadata = [episode.metadata for episode in rb.open_dataset(root, "all")]
    return [int(own.get("episode_metadata", own)["who"].split()[1]) for own in metadata]


def visible(root):
    return {name: data for name, data in tree_bytes(root).items() if not name.startswith(".rlds-")}


def mark(root, marks):
    identities = Identities(open_reader(root))
    write_marks(root / "marks.json", {identities.listed_as(number): own for number, own in marks.items()})


def marks(root):
    return marks_of_each(root / "marks.json", [open_reader(root)])[0]


@pytest.mark.parametrize(("kind", "can_swap"), [("rlds", True), ("rlds", False), ("lerobot", True), ("undo", True)])
def test_a_kill_leaves_the_old_dataset_or_the_new_one(kind, can_swap, log, tmp_path):
    old = make(tmp_path / "lerobot", (2, 2), cameras="images") if kind == "lerobot" else log
    (old / "LICENSE").write_text("mine")
    original = visible(old)
    if kind == "undo":
        rb.edit(old, delete=0)
    code = "rb.edit(out, undo=True)" if kind == "undo" else "rb.edit(out, delete=0, drop='who', workers=1)"
    code = code.replace("'who'", "'extra.exact'" if kind == "lerobot" else "'reward'")
    stopped, whole = stopped_at_each_change(
        code, old, tmp_path / "runs", signal.SIGKILL, can_swap, 7 if kind == "lerobot" else 1
    )
    versions = [visible(old), visible(whole)]
    seen = set()
    for out in stopped:
        if not can_swap:
            rb.open_dataset(out)  # it finishes the moves
        seen.add(versions.index(visible(out)))
        with contextlib.suppress(rb.ConfigError):  # it may say that the edit took effect
            rb.edit(out)
        if visible(out) != original:
            rb.edit(out, undo=True)
        assert visible(out) == original
        assert os.listdir(out.parent) == ["out"]
    assert seen == {0, 1}


def test_repeating_a_killed_edit_does_not_delete_a_second_take(log, tmp_path):
    stopped, _ = stopped_at_each_change("rb.edit(out, delete=0)", log, tmp_path / "runs", signal.SIGKILL, stride=4)
    first, second = [out for out in stopped if len(desks(out)) == 2][:2]
    with pytest.raises(rb.ConfigError, match="interrupted after it had taken effect"):
        rb.edit(first, delete=0)
    assert desks(first) == [1, 2]
    (second / "notes.txt").write_text("saved after the kill")
    (tmp_path / "link").symlink_to(second)
    record(tmp_path / "link", (2,), first=7)
    assert desks(second) == [1, 2, 7]
    assert (second / "notes.txt").exists()
    assert os.listdir(second.parent) == ["out"]


def test_edits_are_undone_in_turn_until_they_are_purged(log, capsys):
    before = visible(log)
    rb.edit(log, delete=0)
    rb.edit(log, delete=0)
    assert main(["edit", str(log), "--history"]) == 0
    assert "2 edits can be undone" in capsys.readouterr().out
    assert desks(log / ".rlds-bridge/history/1") == [0, 1, 2]
    rb.edit(log, undo=True)
    assert desks(log) == [1, 2]
    rb.edit(log, undo=True)
    assert visible(log) == before
    rb.edit(log, delete=1, purge=True)
    assert before["marked-train.tfrecord-00001"] not in tree_bytes(log).values()
    with pytest.raises(rb.ConfigError, match="no edit to undo"):
        rb.edit(log, undo=True)


def test_recording_goes_on_and_an_undo_keeps_the_new_takes(log):
    rb.edit(log, delete=1, metadata={0: {"who": "desk 5"}})
    record(log, (2, 2), first=7)
    assert desks(log) == [5, 2, 7, 8]
    rb.edit(log, undo=True)
    record(log, (2,), first=9)
    assert desks(log) == [0, 1, 2, 7, 8, 9]


def test_an_undo_that_would_lose_new_takes_is_refused(log):
    rb.edit(log, metadata={0: {"grade": 3}})
    record(log, (2,), first=7)
    before = tree_bytes(log)
    with pytest.raises(rb.ConfigError, match="an undo would lose that"):
        rb.edit(log, undo=True)
    assert tree_bytes(log) == before


def test_a_recorder_and_an_edit_keep_each_other_out(log):
    with EpisodeLogger(log), pytest.raises(rb.ConfigError, match="being written by a recorder"):
        rb.edit(log, delete=0)
    with pytest.raises(rb.BridgeError, match="is being edited"):
        rb.edit(log, keep=lambda episode: EpisodeLogger(log))


def test_a_killed_recording_is_recovered_first(log):
    (log / ".rlds-logger").mkdir()
    (log / ".rlds-logger/000000001.journal").touch()
    with pytest.raises(rb.ConfigError, match="needs recovering"):
        rb.edit(log, delete=0)


def test_the_current_folder_can_be_edited(log, monkeypatch):
    monkeypatch.chdir(log)
    rb.edit(".", delete=0)
    assert desks(".") == [1, 2]


def test_a_disk_without_hard_links(log, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError("as on exFAT")

    monkeypatch.setattr(os, "link", refuse)
    rb.edit(log, delete=0)
    assert desks(log) == [1, 2]
    rb.edit(log, undo=True)
    assert desks(log) == [0, 1, 2]


def test_an_edited_result_is_no_longer_overwritten(log, tmp_path):
    rb.merge(log, tmp_path / "out")
    rb.edit(tmp_path / "out", success={1: True})
    with pytest.raises(rb.ConfigError, match="was recorded or changed after"):
        rb.merge(log, tmp_path / "out", overwrite=True)


def test_marks_follow_their_takes_until_they_are_applied(log):
    mark(log, {1: Mark(bad=True), 2: Mark(task="wipe", start=1, stop=3)})
    rb.edit(log, delete=0, drop="reward")
    assert marks(log) == {0: Mark(bad=True), 1: Mark(task="wipe", start=1, stop=3)}
    rb.edit(log, marks=True)
    (episode,) = rb.open_dataset(log)
    assert episode.steps["language_instruction"].tolist() == [b"wipe"] * 2
    assert not (log / "marks.json").exists()
    rb.edit(log, undo=True)
    assert len(marks(log)) == 2


def test_an_undo_keeps_the_marks_that_were_made_since(log):
    rb.edit(log, delete=0)
    mark(log, {1: Mark(success=False)})
    rb.edit(log, undo=True)
    assert marks(log) == {2: Mark(success=False)}


def bad_list(root, path, *positions):
    main(["verify", str(root), "--bad-list", str(path)])
    content = json.loads(path.read_text())
    content["datasets"][-1]["episodes"]["train"] += positions
    path.write_text(json.dumps(content))
    return path


def left(source, exclude, tmp_path):
    rb.merge(source, tmp_path / "merged", exclude=exclude, overwrite=True)
    return desks(tmp_path / "merged")


@pytest.mark.parametrize("format", ["rlds", "lerobot"])
def test_a_list_hits_its_own_takes_and_no_others(format, tmp_path):
    def day(folder, first):
        return record(folder, (2, 3, 4), first=first) if format == "rlds" else make(folder, (2, 3, 4), first)

    monday, tuesday = day(tmp_path / "monday/set", 0), day(tmp_path / "tuesday/set", 3)
    bad = bad_list(monday, tmp_path / "bad.json", 1)
    with pytest.raises(rb.ConfigError, match="is about"):
        left(tuesday, bad, tmp_path)
    mark(tuesday, {0: Mark(bad=True)})
    assert left([monday, tuesday], [bad, tuesday / "marks.json"], tmp_path) == [0, 2, 4, 5]
    rb.merge([tuesday, monday], tmp_path / "week", name="week")
    assert left(tmp_path / "week", bad, tmp_path) == [3, 4, 5, 0, 2]
    rb.edit(monday, delete=0, metadata={2: {"grade": 3}}, task={"all": "wipe"})
    rb.edit(monday, trim={"all": (1, None)}, purge=True)
    assert left(monday, bad, tmp_path) == [2]
    rb.edit(monday, delete=0)
    with pytest.warns(UserWarning, match="since been deleted or changed"):
        assert left(monday, bad, tmp_path) == [2]


def test_of_two_equal_takes_only_the_listed_one_is_hit(log, tmp_path):
    rb.merge([log, log], twice := tmp_path / "twice")
    bad = bad_list(twice, tmp_path / "bad.json", 3)
    assert left(twice, bad, tmp_path) == [0, 1, 2, 1, 2]
    rb.edit(twice, delete=3)
    with pytest.warns(UserWarning, match="since been deleted"):
        assert left(twice, bad, tmp_path) == [0, 1, 2, 1, 2]


def test_a_list_without_ids_serves_a_copy_but_neither_another_day_nor_an_edited_one(log, tmp_path):
    entries = [{"name": "marked", "path": str(log), "total": 3, "episodes": {"train": [n]}} for n in (0, 1)]
    (bad := tmp_path / "bad.json").write_text(json.dumps({"version": 1, "datasets": entries}))
    os.utime(bad, (1e9, 1e9))
    assert left(log, bad, tmp_path) == left(shutil.copytree(log, tmp_path / "copy"), bad, tmp_path) == [2]
    with pytest.raises(rb.ConfigError, match="is about"):
        left(record(tmp_path / "tuesday", (2, 3, 4), first=3), bad, tmp_path)
    rb.edit(log, delete=0, purge=True)
    with pytest.raises(rb.ConfigError, match="has been edited since"):
        left(log, bad, tmp_path)


def test_verify_keeps_what_a_person_added_and_replaces_no_other_file(log, tmp_path):
    shard = log / "marked-train.tfrecord-00000"
    whole = shard.read_bytes()
    shard.write_bytes(whole[:50])
    bad = bad_list(log, tmp_path / "bad.json", 2)
    assert left(log, bad, tmp_path) == [1]
    shard.write_bytes(whole)
    bad_list(record(tmp_path / "other", (2,), first=5), bad)
    bad_list(log, bad)
    assert left(log, bad, tmp_path) == [0, 1]
    assert len(json.loads(bad.read_text())["datasets"]) == 2
    (mine := tmp_path / "mine.json").write_text('{"a": 1}')
    assert main(["verify", str(log), "--bad-list", str(mine)]) == 1
    assert mine.read_text() == '{"a": 1}'


def test_a_job_tells_of_marks_that_wait(log, tmp_path):
    mark(log, {1: Mark(bad=True)})
    with pytest.warns(UserWarning, match="1 episodes of .* have marks that are not applied, 1 of them as bad"):
        assert rb.merge(log, tmp_path / "out").notes == []
