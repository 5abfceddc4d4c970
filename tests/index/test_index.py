import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.core.tree import take
from support.toy_data import episode, first_batch, python, raw, write

# Notes each episode it is shown in the file argv[2], and kills its process at the episode argv[3].
SCRIPT = """
import os, signal, sys
from rlds_bridge import Recipe
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.index.build import load_index
from rlds_bridge.index.columns import RecipeColumns
from rlds_bridge.formats.registry import open_checked

def note(episode):
    number = int(episode.steps["action"][0, 0])
    if number == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)
    with open(sys.argv[2], "a") as log:
        print(number, file=log)
    return episode if number not in {"a", "b", "c"} else None  # a set's order differs between processes

index = load_index(open_checked(sys.argv[1]), RecipeColumns(Recipe(transform=note)), BadDataPolicy())
print(index.steps["vectors"]["action"][:, 0].tolist())
"""
EXPECTED = str([float(n) for n in range(40) for _ in range(2)]) + "\n"


def start(folder, log, kill_at=-1):
    command = [sys.executable, "-c", SCRIPT, str(folder), str(log), str(kill_at)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_eight_ranks_build_once(tmp_path, own_cache):
    folder, log = write(tmp_path, [2] * 40, val=()), tmp_path / "log"
    outputs = [rank.communicate(timeout=200) for rank in [start(folder, log) for _ in range(8)]]
    assert [out for out, _ in outputs] == [EXPECTED] * 8
    assert sorted(map(int, log.read_text().split())) == list(range(40))
    assert sum("40/40" in progress for _, progress in outputs) == 1


def test_a_killed_build_is_taken_up_again(tmp_path, own_cache):
    folder, log = write(tmp_path, [2] * 40, val=()), tmp_path / "log"
    assert start(folder, log, kill_at=38).wait(timeout=200) == -signal.SIGKILL
    log.unlink()
    assert python(SCRIPT, folder, log, -1) == EXPECTED
    assert 0 < len(log.read_text().split()) < 40


def test_the_data_folder_is_left_alone(tmp_path, own_cache):
    folder = write(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in [folder, *folder.iterdir()]}
    first_batch(rb.Pipeline(folder))
    assert {path: path.stat().st_mtime_ns for path in [folder, *folder.iterdir()]} == before
    assert len(list(own_cache.glob("toy-*/*/index.json"))) == 1


def test_changed_data_is_indexed_again(tmp_path):
    def longest():
        return rb.TorchRLDSDataset(rb.Pipeline(tmp_path / "toy")).statistics["toy"].action.max[1]

    write(tmp_path, [5, 3])
    assert longest() == 4
    shutil.rmtree(tmp_path / "toy")
    write(tmp_path, [5, 9])
    assert longest() == 8


def test_an_edited_transform_is_indexed_again(tmp_path):
    folder, seen = write(tmp_path), []
    for body in ("SCALE = 2", "SCALE = 3", "SCALE = 3\ndef scale(x): return -x * SCALE"):
        module = {"rb": rb, "__name__": "edited"}
        exec(f"def scale(x): return x * SCALE\ndef convert(x): return scale(x)\n{body}", module)
        recipe = rb.Recipe(action=[rb.Field("action", convert=module["convert"])])
        action = rb.TorchRLDSDataset(rb.Pipeline(raw(folder, recipe=recipe), cameras=[])).statistics["toy"].action
        seen.append((action.min[1], action.max[1]))
    assert seen == [(0, 12), (0, 18), (-18, 0)]


@pytest.mark.parametrize("name", ["steps", "index.json"])
def test_a_damaged_index_is_rebuilt(tmp_path, own_cache, name):
    pipeline = rb.Pipeline(write(tmp_path))
    before = first_batch(pipeline)["action"]
    (path,) = own_cache.glob(f"*/*/{name}")
    os.truncate(path, 20)
    np.testing.assert_array_equal(first_batch(pipeline)["action"], before)


@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        (("float32", "none"), (6, 5)),
        (("int32", "none"), (6, 5, 1)),
        (("uint16", "zlib"), (6, 5)),
        (("float64", "bytes"), (6, 5)),
    ],
)
def test_depth_tensors_stay_in_the_shard(tmp_path, own_cache, spec, shape):
    depth = np.random.default_rng(0).integers(0, 5000, (2, 6, *shape)).astype(spec[0])
    schema = rb.Schema({"action": rb.TensorSpec(), "depth": rb.TensorSpec(shape, *spec)})
    episodes = [rb.Episode({"action": np.arange(6), "depth": frames}) for frames in depth]
    folder = rb.write_rlds(tmp_path / "data", episodes, name="toy", schema=schema)
    recipe = rb.Recipe(depth={"primary": "depth"}, transform=lambda e: rb.Episode(take(e.steps, [5, 1, 2])))
    batch = first_batch(
        rb.Pipeline(raw(folder, recipe=recipe), cameras=[], depth="primary"), repeat=False, shuffle=False
    )
    np.testing.assert_array_equal(batch["observation/depth_primary"], depth[:, [5, 1, 2]].reshape(6, 1, 6, 5))
    assert [path.stat().st_size for path in own_cache.glob("*/*/blobs")] == [0]


def test_images_that_a_transform_computes_are_kept(tmp_path):
    def flip_channels(e):
        e.steps["observation"]["image"] = e.steps["observation"]["image"][..., ::-1]
        return e

    cameras = {"primary": "observation/image", "wrist": "observation/wrist_image"}
    recipe = rb.Recipe(cameras=cameras, language="language_instruction", transform=flip_channels)
    batch = first_batch(rb.Pipeline(raw(write(tmp_path), recipe=recipe), cameras=list(cameras)))
    for key, expected in (("primary", lambda e, t: [100, t, e + 1]), ("wrist", lambda e, t: [e + 1, t, 200])):
        assert batch[f"observation/image_{key}"][:, 0, 0, 0].tolist() == [
            expected(e, t) for _, e, t in batch["sample_id"]
        ]


def test_images_stored_as_strings(tmp_path, own_cache):
    frames = rb.open_dataset(write(tmp_path))[0].steps["observation"]["image"]
    steps = {"action": np.arange(3.0), "picture": [frames.encoded(0), b"", frames.encoded(2)]}
    source = raw(
        rb.write_rlds(tmp_path / "data", [rb.Episode(steps)], name="toy"),
        recipe=rb.Recipe(cameras={"primary": "picture"}),
    )
    batch = first_batch(rb.Pipeline(source, cameras=rb.Camera("primary", (8, 8))), repeat=False, shuffle=False)
    assert batch["observation/image_primary"][:, 0, 0, 0].tolist() == [[1, 0, 100], [0, 0, 0], [1, 2, 100]]
    assert batch["observation/pad_mask_dict/image_primary"].ravel().tolist() == [True, False, True]
    assert [path.stat().st_size for path in own_cache.glob("*/*/blobs")] == [0]


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (rb.Recipe(action="actoin"), "does not fit .*toy.*Did you mean 'action'"),
        (rb.Recipe(action=rb.Field("action", ("x", "y"))), "3 dimensions for the names"),
        (rb.Recipe(action=rb.Field("action", columns=7)), "3 columns, too few"),
        (rb.Recipe(language="action"), "one string a step"),
        (rb.Recipe(transform=lambda e: e.steps["nothing"]), "raised KeyError.*record 0"),
        (rb.Recipe(transform=lambda e: None), "must return an Episode"),
        (rb.Recipe(transform=lambda e: episode(0, 2, width=len(e))), "earlier episodes gave"),
        (rb.Recipe(keep=lambda e: False), "the recipe rejects 6"),
    ],
)
def test_a_recipe_that_does_not_fit(tmp_path, recipe, message):
    with pytest.raises(rb.ConfigError, match=message):
        rb.TorchRLDSDataset(rb.Pipeline(raw(write(tmp_path), recipe=recipe, skip_bad=True), cameras=[]))
