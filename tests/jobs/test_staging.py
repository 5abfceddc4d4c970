"""DST.partial: what is resumed, what is refused, and what an interruption leaves."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.core.errors import DataChangedError
from rlds_bridge.storage.locks import exclusive_lock
from support.lerobot_sets import make, tree_bytes
from support.toy_data import python, write

pytestmark = pytest.mark.filterwarnings("ignore:The work in")


@pytest.fixture
def source(tmp_path):
    return write(tmp_path, shard_bytes=1)


def convert(source, out, **options):
    return rb.convert(source, out, **{"fps": 5, "cameras": "images", "workers": 1, **options})


def actions(folder):
    return np.concatenate([episode.steps["action"] for episode in rb.open_dataset(folder, "all")])


def test_a_dataset_that_was_moved_aside_is_kept_if_its_place_is_taken(source, tmp_path):
    partial = tmp_path / "out.partial"
    shutil.copytree(source, partial / "replaced")
    (partial / "draft").mkdir()
    (partial / "lock").touch()
    write(tmp_path, (1,), name="out")
    with pytest.raises(rb.ConfigError, match="something else is there"):
        rb.merge(source, tmp_path / "out", overwrite=True)
    assert tree_bytes(partial / "replaced") == tree_bytes(source)


STOPPED_BEFORE = """
import signal, sys, rlds_bridge as rb
job, source, out, event, ending, number = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)
stops = [int(number)]
sys.addaudithook(
    lambda name, arguments: name == event and str(arguments[0]).endswith(ending) and stops
    and signal.raise_signal(stops.pop())
)
getattr(rb, job)(source, out, workers=1, **({"fps": 5, "cameras": "images"} if job == "convert" else {}))
"""


def stop_before(event, ending, job, source, out, number=signal.SIGKILL):
    command = [sys.executable, "-c", STOPPED_BEFORE, job, source, out, event, ending, str(number.value)]
    assert subprocess.run(command, capture_output=True).returncode == -number


def test_an_interrupted_merge_leaves_nothing(source, tmp_path):
    stop_before("os.rename", "/draft", "merge", source, tmp_path / "out", signal.SIGINT)
    assert os.listdir(tmp_path) == ["toy"]


def test_the_next_job_clears_what_a_killed_merge_left(source, tmp_path):
    stop_before("os.rename", "/draft", "merge", source, tmp_path / "out")
    assert sorted(os.listdir(tmp_path)) == ["out.partial", "toy"]
    with pytest.warns(UserWarning, match="starts again"):
        assert rb.merge([source, source], tmp_path / "out").written == 12
    assert sorted(os.listdir(tmp_path)) == ["out", "toy"]


@pytest.mark.parametrize(("event", "ending"), [("os.rename", ".info.json.draft"), ("shutil.rmtree", "/units")])
def test_a_conversion_killed_while_assembling_or_tidying_up_is_finished(event, ending, source, tmp_path):
    out = tmp_path / "jobs/out"
    stop_before(event, ending, "convert", source, out)
    assert out.exists() == (ending == "/units")
    assert (tmp_path / "jobs/out.partial").exists()
    convert(source, out)
    convert(source, tmp_path / "expected")
    assert tree_bytes(out) == tree_bytes(tmp_path / "expected")
    assert os.listdir(tmp_path / "jobs") == ["out"]


def test_a_folder_that_is_locked_or_not_ours_is_left_alone(source, tmp_path):
    partial = tmp_path / "out.partial"
    (partial / "draft").mkdir(parents=True)
    with pytest.raises(rb.ConfigError, match="not ours"):
        rb.merge(source, tmp_path / "out")
    with exclusive_lock(partial / "lock"), pytest.raises(rb.ConfigError, match="Another conversion or merge"):
        rb.merge(source, tmp_path / "out")
    assert (partial / "draft").exists()


@pytest.fixture
def spoilt(source):
    """A source at whose last episode a conversion stops, unless it has skip_bad."""
    shard = source / "toy-val.tfrecord-00001"
    shard.write_bytes(shard.read_bytes()[:-9] + bytes(9))
    return source


def scaled(factor, **options):
    return rb.Recipe(action=[rb.Field("action", convert=np.polynomial.Polynomial([0, factor]))], **options)


def longer_than(count):
    return lambda episode: len(episode) > count


def every(stride):
    return rb.Recipe(transform=lambda episode: rb.Episode({"action": episode.steps["action"][::stride]}))


CHANGES = {
    "convert": lambda value: {"recipe": scaled(value)},
    "keep": lambda value: {"keep": longer_than(value)},
    "the recipe's keep": lambda value: {"recipe": rb.Recipe(keep=longer_than(value))},
    "transform": lambda value: {"recipe": every(value)},
    "version": lambda value: {"recipe": rb.Recipe(version=value)},
    "task": lambda value: {"task": str(value)},
    "rename": lambda value: {"rename": {"action": f"action_{value}"}},
    "episodes": lambda value: {"episodes": [value, 5]},
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_the_same_code_and_options_resume(change, spoilt, tmp_path):
    options = CHANGES[change]
    out = tmp_path / "out"
    with pytest.raises(rb.DataError, match="corrupt"):
        convert(spoilt, out, **options(2))
    with pytest.raises(rb.ConfigError, match="other options or data"):
        convert(spoilt, out, skip_bad=True, **options(3))
    convert(spoilt, out, skip_bad=True, **options(2))
    convert(spoilt, tmp_path / "expected", skip_bad=True, **options(2))
    assert tree_bytes(out) == tree_bytes(tmp_path / "expected")


def test_a_damaged_checkpoint_is_made_again(spoilt, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(rb.DataError):
        convert(spoilt, out)
    checkpoint = tmp_path / "out.partial/units/1.zip"
    checkpoint.write_bytes(checkpoint.read_bytes().replace(b"PNG", b"png"))
    with pytest.raises(rb.BridgeError, match=r"1\.zip was damaged"):
        convert(spoilt, out, skip_bad=True)
    assert convert(spoilt, out, skip_bad=True).written == 5


def scaled_by_file(path, **options):
    return rb.Recipe(action=[rb.Field("action", convert=lambda x: x * json.loads(path.read_text()))], **options)


KILLED_WITH_A_BLIND_SPOT = """
import json, os, pathlib, sys, rlds_bridge as rb
source, out, path = map(pathlib.Path, sys.argv[1:])
sys.addaudithook(lambda event, arguments: event == "os.rename" and str(arguments[0]).endswith("/draft") and os._exit(0))
recipe = rb.Recipe(action=[rb.Field("action", convert=lambda x: x * json.loads(path.read_text()))])
rb.convert(source, out, fps=5, cameras="images", recipe=recipe)
"""


def test_work_that_depends_on_what_cannot_be_hashed_is_never_reused(source, tmp_path):
    factor = tmp_path / "factor.json"
    factor.write_text("2")
    python(KILLED_WITH_A_BLIND_SPOT, source, tmp_path / "out", factor)
    assert len(os.listdir(tmp_path / "out.partial/units")) == 6
    factor.write_text("3")
    python(KILLED_WITH_A_BLIND_SPOT, source, tmp_path / "out", factor)
    np.testing.assert_array_equal(actions(tmp_path / "out.partial/draft"), 3 * actions(source))
    with pytest.warns(UserWarning) as caught:
        convert(source, tmp_path / "out", recipe=scaled_by_file(factor))
    messages = "\n".join(str(warning.message) for warning in caught)
    assert "starts again" in messages
    assert "it cannot be resumed" in messages and "read_text" in messages


@pytest.mark.parametrize("version", [None, 1])
def test_a_version_vouches_for_a_recipe(version, spoilt, tmp_path, recwarn):
    factor = tmp_path / "factor.json"
    factor.write_text("2")
    with pytest.raises(rb.DataError, match="corrupt"):
        convert(spoilt, tmp_path / "out", recipe=scaled_by_file(factor, version=version))
    assert (tmp_path / "out.partial").exists() == bool(version)
    assert any("cannot be resumed" in str(warning.message) for warning in recwarn) == (not version)


@pytest.mark.filterwarnings("ignore:If this job")
@pytest.mark.parametrize("number", [0, 3], ids=["already read", "not yet read"])
def test_a_source_that_changes_under_a_conversion_is_never_skipped(number, source, tmp_path):
    calls = itertools.count()

    def keep(episode):
        if next(calls) == 2:
            (source / f"toy-train.tfrecord-{number:05d}").write_bytes(b"something else")
        return True

    with pytest.raises(DataChangedError, match=f"tfrecord-{number:05d} was changed"):
        convert(source, tmp_path / "out", keep=keep, skip_bad=True)
    assert not (tmp_path / "out").exists()


CHANGED_UNDER_A_MERGE = """
import pathlib, sys, rlds_bridge as rb
source, out = map(pathlib.Path, sys.argv[1:])
video = next(source.rglob("*.mp4"))
other = bytes(video.stat().st_size)

def replace_video(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".mp4") and "out.partial" in str(arguments[0]):
        video.write_bytes(other)

sys.addaudithook(replace_video)
try:
    rb.merge(source, out, skip_bad=True)
except rb.DataError as error:
    print(type(error).__name__)
"""


def test_a_video_that_changes_before_its_packets_are_copied_stops_a_merge(tmp_path):
    source = make(tmp_path / "source", (2,))
    assert python(CHANGED_UNDER_A_MERGE, source, tmp_path / "out") == "DataChangedError\n"
    assert not list(tmp_path.glob("out*"))
