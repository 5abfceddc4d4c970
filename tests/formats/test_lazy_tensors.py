"""Large tensors stay in their file, and act as the arrays that they stand for."""

import copy
import pickle

import numpy as np
import psutil
import pytest

import rlds_bridge as rb
from rlds_bridge.core import codecs
from rlds_bridge.core.frames import EncodedFrames
from rlds_bridge.formats.rlds import tfrecord
from rlds_bridge.storage.pinned import PinnedFile
from support.lerobot_sets import meta

SHAPE = (5, 90, 71)  # steps do not end where pages do
VALUES = np.random.default_rng(0).integers(0, 3000, SHAPE)
MASK = np.array([True, False, True, True, False])
NAMES = {"np": np, "copy": copy, "pickle": pickle, "MASK": MASK}


def write(folder, values, encoding="zlib", key="depth"):
    spec = rb.TensorSpec(values.shape[1:], values.dtype.name, encoding)
    schema = rb.Schema({"observation": {key: spec}, "action": rb.TensorSpec((2,))})
    steps = {"observation": {key: values}, "action": np.arange(2 * len(values), dtype="f4").reshape(-1, 2)}
    return rb.write_rlds(folder, [rb.Episode(steps)], name="maps", schema=schema)


def read(folder, key="depth"):
    return rb.open_dataset(folder)[0].steps["observation"][key]


def in_file(value):
    return isinstance(value, EncodedFrames) and isinstance(value.source, PinnedFile)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("maps"), VALUES.astype("f4"))


@pytest.mark.parametrize("encoding", ["none", "bytes", "zlib"])
@pytest.mark.parametrize("dtype", ["uint16", "int64", "float16", "float32", "float64"])
def test_every_encoding_points_into_the_shard_until_it_is_edited(tmp_path, encoding, dtype):
    values = (VALUES - 1000).astype(dtype)
    lazy = read(write(tmp_path, values, encoding))
    np.testing.assert_array_equal(lazy, values, strict=True)
    assert in_file(lazy)
    stored = lazy.source.read_ranges(list(zip(lazy.offsets.tolist(), lazy.sizes.tolist(), strict=True)))
    np.testing.assert_array_equal([codecs.decode(lazy.spec, data) for data in stored], values)
    lazy[2, 3] = values[2, 3] = 7
    assert not in_file(lazy) and in_file(lazy[3:])
    np.testing.assert_array_equal([codecs.decode(lazy.spec, data) for data in lazy.all_encoded()], values)


def test_code_that_looks_for_arrays_finds_it(folder):
    lazy = read(folder)
    assert isinstance(lazy, np.ndarray) and in_file(lazy)


def test_small_tensors_are_arrays(tmp_path):
    assert type(read(write(tmp_path, np.ones((3, 32, 32), "f4")))) is np.ndarray


USES = """
x + 1; 2 * x; -x; x / x.max(); x @ x[0].T; x > 5; x == x; np.ones(71) - x; np.sqrt(x); np.add.reduce(x); abs(x)
np.concatenate([x, x]); np.stack(x); np.where(x > 9, x, 0); np.mean(x, axis=1); np.zeros_like(x); np.shape(x)
x.mean(); x.astype(int); x.T; x.ndim; x.size; x.nbytes; x.tolist(); x.reshape(5, -1); x.copy(); x.tobytes(); x.dtype
x[1]; x[-1]; x[np.int8(2)]; x[1:4]; x[::-1]; x[::-2][1:]; x[4:2]; x[::-1][9:]; x[[3, 3, 0]]; x[MASK]; x[[]]; x[x > 2000]
x[None]; x[...]; x[()]; x[True]; x[..., None]; x[1, 2, 3]; x[0, :, [1, 2]]; x[1:, ::2]; x[[0, 1], [2, 3]]; x[[[0], [1]]]
list(x); list(reversed(x)); 7 in x; np.array(x, int); pickle.loads(pickle.dumps(x)); copy.deepcopy(x)
"""


@pytest.mark.parametrize("code", [use.strip() for use in USES.strip().replace("\n", ";").split(";")])
def test_it_gives_what_the_array_gives(folder, code):
    lazy = read(folder)
    found, expected = (eval(code, {**NAMES, "x": x}) for x in (lazy, VALUES.astype("f4")))
    np.testing.assert_array_equal(np.asarray(found), np.asarray(expected), strict=True)
    assert in_file(lazy)


@pytest.mark.parametrize(
    "code",
    [
        "x[x > 100] = 0",
        "x *= 2",
        "x[1] += 1",
        "x[1][2:] = 0",
        "x[1:3][1, 4] = 0",
        "x[:, :3][:] = 0",
        "for step in x: step[step > 5] = 1",
        "steps = list(x); steps[3][0] = 0; del steps",
        "step = x[0]; step[step > x.mean()] = 0",
        "step = x[0]; x += 1; x[1] = step",
        "np.asarray(x)[0] = 0",
        "np.clip(x, 5, 9, out=x)",
        "np.copyto(x, 3)",
        "x.sort()",
        "x.reshape(-1)[5] = -1",
        "y = x[MASK]; y[0] = 0",
        "x[2][0] = 0; y = x[[2, 2]]; y[0][1] = 0; x[3:] = y",
        "np.array(x)[:] = 0; copy.copy(x)[:] = 0; x.astype('f4')[:] = 0",
    ],
)
def test_edits_reach_what_they_reach_in_an_array(folder, code):
    lazy = read(folder)
    array = VALUES.astype("f4")
    for x in (lazy, array):
        exec(code, {**NAMES, "x": x})
    assert in_file(lazy) == np.array_equal(array, VALUES)
    np.testing.assert_array_equal([step.copy() for step in lazy], array)
    np.testing.assert_array_equal(lazy, array)


def test_going_through_the_steps_holds_few_of_them(tmp_path):
    values = np.broadcast_to(np.uint16(900), (200, 480, 640))
    folder = write(tmp_path, values)
    memory = psutil.Process().memory_info
    before = memory().rss
    lazy = read(folder)
    by_loop = max(memory().rss for step in lazy if step[0, 0] == 900)
    by_index = max(memory().rss for t in range(200) if lazy[t].max() == 900)
    assert max(by_loop, by_index) - before < values.nbytes / 5


def test_a_schema_that_does_not_fit_shows_on_reading_the_episode(tmp_path):
    features = write(tmp_path, VALUES) / "features.json"
    features.write_text(features.read_text().replace('"71"', '"70"'))
    with pytest.raises(rb.DataError, match="does not match features.json"):
        read(tmp_path)


def test_writing_it_gives_the_records_of_the_array(tmp_path, folder):
    def records(name, steps):
        (shard,) = rb.write_rlds(tmp_path / name, [rb.Episode(steps)], name="maps").glob("*.tfrecord*")
        return [tfrecord.read(shard, span) for span in tfrecord.spans(shard)]

    assert records("lazy", {"map": read(folder)}) == records("array", {"map": VALUES.astype("f4")})


def test_it_is_no_camera_unless_a_recipe_says_so(tmp_path, capsys):
    from rlds_bridge.cli import main

    values = VALUES.astype("f4")
    values[3, 0, 0] = np.nan
    source = write(tmp_path / "source", values, key="cloud")
    rb.convert(source, tmp_path / "out", fps=5)
    assert meta(tmp_path / "out")["features"]["extra.observation.cloud"]["dtype"] == "float32"
    main(["verify", str(source)])
    assert "observation/cloud holds NaN or infinity, in 1 steps" in capsys.readouterr().out


def test_the_loader_reads_it_as_stored_and_as_edited(folder):
    def halve(episode):
        episode.steps["observation"]["depth"][1:] /= 2
        return episode

    for transform, factor in ((None, 1), (halve, 0.5)):
        recipe = rb.Recipe(depth={"primary": "observation/depth"}, transform=transform)
        pipeline = rb.Pipeline([rb.Source(folder, recipe=recipe)], cameras=[], depth=[rb.Camera("primary", SHAPE[1:])])
        samples = list(rb.TorchRLDSDataset(pipeline, repeat=False, shuffle=False))
        np.testing.assert_array_equal(samples[2]["observation"]["depth_primary"][0], VALUES[2] * factor)
