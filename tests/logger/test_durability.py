import itertools
import json
import shutil
import signal
import subprocess
import sys

import pytest
import tensorflow_datasets as tfds

import rlds_bridge as rb
from rlds_logger import EpisodeLogger, RecordingError, recover
from rlds_logger.cli import main
from support.crash_disk import Disk, lay_out
from support.recording import files, record, stored
from support.tfds_oracle import read_with_tfds
from support.toy_data import ROOT, SHARED, needs_shared

pytestmark = pytest.mark.filterwarnings("ignore:Saving is more than")
STEPS = 2


def session(folder, promised):
    """`promised` tracks the takes that must be, or must not be, there from now on."""

    def take(number, **last):
        record(logger, number, STEPS, **last)
        if last:
            promised["finished"].add(number)

    def flush():
        logger.flush()
        promised["saved"] |= promised["finished"]
        promised["gone"] |= promised["dropped"]

    def undo(number):
        promised["finished"].discard(number), promised["saved"].discard(number)
        logger.undo()
        promised["dropped"].add(number), promised["gone"].add(number)

    with EpisodeLogger(folder) as logger:
        take(0, terminated=True), undo(0)
        take(1, terminated=True), take(2, truncated=True), flush()
        take(3), logger.discard(), promised["dropped"].add(3)
        take(4, terminated=True), undo(4)
        take(5), flush()
    promised["finished"].add(5), promised["saved"].add(5)


def no_promises():
    return {"finished": set(), "saved": set(), "dropped": set(), "gone": set()}


def assert_recovers(folder, present, absent, saved):
    assert saved <= {take for take, *_ in stored(folder)}  # with no repair
    with Disk(folder):  # which skips real syncs
        recover(folder)
        once = files(folder)
        assert not recover(folder)
    assert files(folder) == once and not (folder / ".rlds-logger").exists()
    episodes = stored(folder)
    takes = [take for take, *_ in episodes]
    assert takes == sorted(set(takes)) and not absent & set(takes)
    assert present <= {take for take, _, _, recovered in episodes if not recovered}
    assert all(count == STEPS for _, count, _, recovered in episodes if not recovered)
    assert len(list(folder.glob("*.tfrecord*"))) == len(episodes) and not (folder / "rescued").exists()
    if episodes:
        marks = json.loads((folder / "recording.json").read_text())["recovered"].get("train", [])
        assert [mark for mark in marks if mark < len(episodes)] == [n for n, e in enumerate(episodes) if e[3]]
    return episodes


def frozen(image):
    return frozenset(image.items())


def test_a_crash_at_every_write_sync_and_rename(tmp_path):
    promised, crashes, numbers = no_promises(), set(), itertools.count()

    def crashed(kind, image):
        present, absent = ("finished", "dropped") if kind == "kill" else ("saved", "gone")
        crashes.add((frozen(image), *(frozenset(promised[key]) for key in (present, absent, "saved"))))

    (root := tmp_path / "log").mkdir()
    with Disk(root, crashed) as disk:
        session(root, promised)
    assert disk.count > 100
    outcomes, listed = {}, {}
    for image, *promises in crashes:
        folder = lay_out(tmp_path / str(next(numbers)), dict(image))
        outcomes[image] = assert_recovers(folder, *promises)
        visible = frozenset((name, data) for name, data in image if not str(name).startswith("."))
        listed[visible] = len(stored(lay_out(tmp_path / str(next(numbers)), dict(visible))))
    assert any(recovered for episodes in outcomes.values() for *_, recovered in episodes)

    for image, count in listed.items():  # stock TFDS, with no repair
        if count:
            builder = tfds.builder_from_directory(str(lay_out(tmp_path / str(next(numbers)), dict(image))))
            assert len(list(builder.as_dataset(split="train"))) == count

    # Recovery itself, crashing at each of its own operations, still ends where it would have.
    again = {}
    for image, expected in outcomes.items():
        folder = lay_out(tmp_path / str(next(numbers)), dict(image))
        with Disk(folder, lambda _, image, expected=expected: again.update({frozen(image): expected})):
            recover(folder)
    for image, expected in again.items():
        assert assert_recovers(lay_out(tmp_path / str(next(numbers)), dict(image)), set(), set(), set()) == expected


def test_a_full_disk_at_every_write_sync_and_rename(tmp_path):
    for number in itertools.count(1):
        promised, surfaced = no_promises(), False
        (folder := tmp_path / str(number)).mkdir()
        with Disk(folder, fail_at=number) as disk:
            try:
                session(folder, promised)
            except RecordingError as error:
                surfaced = "No space left" in str(error)
        assert surfaced == (disk.count >= number)
        assert_recovers(folder, promised["finished"], promised["dropped"], promised["saved"])
        if not surfaced:
            break
    assert number > 100


def test_random_kills():
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/kills.py", "--kills", "6"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "6 kills" in done.stdout, done.stdout + done.stderr


PROGRAM = """
import os, signal, sys, time
sys.path.insert(0, sys.argv[2])
from support.recording import record
from rlds_logger import EpisodeLogger
{before}
logger = EpisodeLogger(sys.argv[1])
record(logger, 0, 3)
{after}
"""
TERM, WAIT = "os.kill(os.getpid(), signal.SIGTERM)", "time.sleep(60)"


@pytest.mark.parametrize(
    ("before", "after", "status", "printed"),
    [
        ("", "", 0, ""),
        ("", "sys.exit(3)", 3, ""),
        ("", "logger.cycle = logger; del logger", 0, ""),
        ("import atexit", "atexit.register(logger.close)", 0, ""),
        ("signal.signal(2, signal.default_int_handler)", f"os.kill(os.getpid(), 2); {WAIT}", -signal.SIGINT, ""),
        ("", f"try: {TERM}; {WAIT}\nfinally: print('arm stopped')", 128 + signal.SIGTERM, "arm stopped\n"),
        ("signal.signal(15, lambda *_: print('mine'))", f"{TERM}; print('goes on')", 0, "mine\ngoes on\n"),
        ("", f"signal.signal(15, lambda *_: (logger.close(), os._exit(5))); {TERM}; {WAIT}", 5, ""),
        ("", f"logger.close(); {TERM}; {WAIT}", -signal.SIGTERM, ""),
        ("import warnings; warnings.simplefilter('ignore')", "os.wait() if os.fork() else sys.exit()", 0, ""),
    ],
)
def test_however_the_process_ends_the_open_episode_is_saved(tmp_path, before, after, status, printed):
    command = [sys.executable, "-c", PROGRAM.format(before=before, after=after), tmp_path, ROOT / "tests"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=50)
    assert (done.returncode, done.stdout) == (status, printed), done.stderr
    assert done.stderr == "" or done.stderr.endswith("KeyboardInterrupt\n")
    assert stored(tmp_path) == [(0, 3, False, False)]


def test_a_forked_child_that_exits_leaves_the_folder_locked(tmp_path):
    after = "os.wait() if os.fork() else sys.exit()\nEpisodeLogger(sys.argv[1])"
    command = [sys.executable, "-c", PROGRAM.format(before="", after=after), tmp_path, ROOT / "tests"]
    assert "another recorder" in subprocess.run(command, capture_output=True, text=True, timeout=50).stderr


def test_a_forked_child_does_not_keep_the_lock_of_a_killed_recorder(tmp_path):
    after = """
logger.flush()
if os.fork():
    os.kill(os.getpid(), 9)
print("forked", flush=True)
sys.stdin.read()
"""
    command = [sys.executable, "-c", PROGRAM.format(before="", after=after), tmp_path, ROOT / "tests"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "forked\n"
        assert parent.wait(50) == -signal.SIGKILL
        assert recover(tmp_path).partial == 1  # the child lives until its input is closed


def test_an_episode_that_ended_but_was_kept_open_survives_a_kill_as_finished(tmp_path):
    after = "record(logger, 1, 2, terminated=True, keep_open=True); os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", PROGRAM.format(before="", after=after), tmp_path, ROOT / "tests"])
    recover(tmp_path)
    assert stored(tmp_path) == [(0, 3, False, False), (1, 2, True, False)]


def killed(folder):
    program = PROGRAM.format(before="", after="logger.flush(); os.kill(os.getpid(), 9)")
    assert subprocess.run([sys.executable, "-c", program, folder, ROOT / "tests"]).returncode == -signal.SIGKILL
    return next(folder.glob(".rlds-logger/*.journal"))


def test_a_corrupt_journal_gives_what_it_can_and_is_kept(tmp_path):
    journal = killed(tmp_path)
    journal.write_bytes(damaged := journal.read_bytes()[:-30] + b"?" * 30)
    report = recover(tmp_path)
    assert stored(tmp_path) == [(0, 2, False, True)] and report.kept[0].read_bytes() == damaged


def test_a_journal_of_version_1_still_opens(tmp_path):
    (tmp_path / ".rlds-logger").mkdir()
    shutil.copy(ROOT / "tests/data/version-1.journal", tmp_path / ".rlds-logger")
    assert main(["recover", str(tmp_path)]) == 0
    assert stored(tmp_path) == [(0, 3, False, True)]


def test_recover_explains_a_wrong_path(tmp_path, capsys):
    assert main(["recover", str(tmp_path / "nothing")]) == 1
    assert "is not a folder" in capsys.readouterr().err and not list(tmp_path.iterdir())


@needs_shared
def test_rescuing_what_oxe_envlogger_left(tmp_path):
    original, images = files(SHARED / "rlds/oxe_envlogger_killed"), set()
    folder = lay_out(tmp_path / "log", original)
    assert not len(rb.open_dataset(folder))
    with Disk(folder, lambda _, image: images.add(frozen(image))):
        assert recover(folder).complete == 2
    assert [len(episode["steps"]) for episode in read_with_tfds(folder)] == [8, 8]
    shard = "teleop-train.tfrecord-00000"
    for number, image in enumerate(images):
        recover(crashed := lay_out(tmp_path / str(number), dict(image)))
        assert len(rb.open_dataset(crashed)) == 2
        assert (crashed / "rescued" / shard).read_bytes() == original[shard]
