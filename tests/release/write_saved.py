"""Write saved/: the API, the answers and the stored files of commit 1ea3576.

    git worktree add /tmp/release 1ea3576
    PYTHONPATH=/tmp/release/bridge:/tmp/release/logger python tests/release/write_saved.py

Run it only against that commit, and only to pin more of it. The tests beside it use public names alone.
"""

import enum
import inspect
import json
import lzma
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import released_api as api
import released_batches as batches
import released_outputs as outputs
from released_files import HOME
from released_values import SAVED, plain
from torch.utils.data import DataLoader

import rlds_bridge as rb
import rlds_logger
from rlds_bridge import octo

INSTRUCTIONS = ("pick up the cup", "öffne die Tür", "", "pick up the cup")
PLUMBING = ("abc", "typing", "collections.abc")
MODIFIED = 1_700_000_000
# Octo's datasets also show the parts they are made of. These are what docs/octo.md promises.
OCTO_MEMBERS = {"dataset_statistics", "sample_weights", "iterator", "as_numpy_iterator", "__iter__"}
OCTO_MEMBERS |= {"repeat", "unbatch", "flatten", "shuffle", "batch", "take"}


def pictures(rng, count, height, width):
    """Ramps with a square, in other colours and places at every step."""
    rows, columns = np.mgrid[:height, :width]
    images = []
    for _ in range(count):
        image = np.stack([rows * 90 // height, columns * 90 // width, 90 - rows * 90 // height], axis=-1)
        image = image // 8 * 8 + rng.integers(10, 120, 3)
        top, left = rng.integers(0, height // 2, 2)
        image[top : top + height // 3, left : left + height // 3] += 40
        images.append(image)
    return np.array(images, np.uint8)


def vectors(rng, count, width):
    return (rng.integers(-64, 65, (count, width)) / 32).astype(np.float32)


def episode(rng, number, length, observation, action_width):
    last = np.arange(length) == length - 1
    steps = {
        "observation": observation,
        "action": vectors(rng, length, action_width),
        "language_instruction": [INSTRUCTIONS[number % len(INSTRUCTIONS)]] * length,
        "reward": last.astype(np.float32),
        "is_first": last[::-1],
        "is_last": last,
        "is_terminal": last & (number % 2 == 0),
    }
    return rb.Episode(steps, {"episode_metadata": {"number": np.int32(number)}, "success": number != 1})


def write_dataset(name, observe, action_width, train, val, jpeg=()):
    rng = np.random.default_rng(len(name))
    episodes = [episode(rng, n, length, observe(rng, length), action_width) for n, length in enumerate(train + val)]
    with tempfile.TemporaryDirectory() as scratch:
        schema = rb.open_dataset(rb.write_rlds(scratch, episodes[:1], name=name)).schema
    for key in jpeg:
        schema.steps["observation"][key] = rb.ImageSpec(schema.steps["observation"][key].shape, "uint8", "jpeg")
    splits = {"train": episodes[: len(train)], "val": episodes[len(train) :]}
    rb.write_rlds(HOME / name, splits, name=name, schema=schema, shard_bytes=8000)


def observe_arm(rng, length):
    depth = 500 + np.arange(length * 64).reshape(length, 8, 8, 1) * 3
    images = {"image": pictures(rng, length, 64, 64), "wrist_image": pictures(rng, length, 16, 16)}
    return {**images, "depth": depth.astype(np.uint16), "state": vectors(rng, length, 5)}


def observe_cart(rng, length):
    return {"image": pictures(rng, length, 24, 32), "state": vectors(rng, length, 2)}


def observe_bridge(rng, length):
    return {"image_0": pictures(rng, length, 16, 16), "state": vectors(rng, length, 7)}


def write_datasets():
    write_dataset("arm", observe_arm, 3, [6, 4, 5, 7], [3, 2])
    write_dataset("cart", observe_cart, 4, [5, 8, 1, 4], [4], jpeg=["image"])
    write_dataset("bridge_dataset", observe_bridge, 7, [6, 5, 7], [4], jpeg=["image_0"])
    rb.convert(HOME / "arm", HOME / "lerobot_video", fps=10, workers=1)
    rb.convert(HOME / "arm", HOME / "lerobot_images", fps=10, format="lerobot-v2.1", cameras="images", workers=1)
    rb.convert(HOME / "lerobot_images", HOME / "round_trip", episodes=[0, 1], workers=1)
    spoilt = outputs.episodes(HOME / "cart")
    spoilt[1].steps["action"] = np.where(np.arange(8)[:, None] == 2, np.float32("nan"), spoilt[1].steps["action"])
    rb.write_rlds(HOME / "spoilt", spoilt, name="spoilt", schema=rb.open_dataset(HOME / "cart").schema)
    for path in HOME.rglob("*"):
        os.utime(path, (MODIFIED, MODIFIED))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def run_until_killed(function):
    process = multiprocessing.get_context("spawn").Process(target=function)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def record():
    """One finished episode, and an open one that exists only in its journal."""
    rng = np.random.default_rng(0)

    def observe():
        return {"image": pictures(rng, 1, 16, 16)[0], "joints": vectors(rng, 1, 2)[0]}

    logger = rlds_logger.EpisodeLogger(HOME / "killed_recording", "demo", rate=15, image_format="png")
    for number, length in enumerate((3, 4)):
        if number:
            logger.end_episode(success=True)
        logger.reset(observe(), instruction=INSTRUCTIONS[number], timestamp=MODIFIED, episode_metadata={"take": number})
        for step in range(1, length + 1):
            logger.step(vectors(rng, 1, 3)[0], observe(), reward=step / 4, timestamp=MODIFIED + step / 16)
    logger.flush()
    die()


def convert_until_killed():
    """The progress bar is told of each unit once it is saved."""
    import tqdm

    tqdm.tqdm.update = lambda *_: die()
    rb.convert(HOME / "arm", HOME / "unfinished", fps=10, workers=1)


def command(*arguments, status=0, **environment):
    done = subprocess.run([sys.executable, "-m", "rlds_bridge", *arguments], env=os.environ | environment)
    assert done.returncode == status


def write_stored_formats():
    run_until_killed(record)
    rlds_logger.recover(shutil.copytree(HOME / "killed_recording", HOME / "recording"))
    run_until_killed(convert_until_killed)
    command("verify", HOME / "spoilt", "--bad-list", HOME / "bad.json", status=1)
    command("index", HOME / "arm", HOME / "cart", RLDS_BRIDGE_CACHE=str(HOME / "cache"))
    for name in ("arm", "cart"):
        shutil.copytree(HOME / name, HOME / "published" / name)
    command("index", HOME / "published/arm", HOME / "published/cart", "--publish")
    cache = os.environ["RLDS_BRIDGE_CACHE"]
    os.environ["RLDS_BRIDGE_CACHE"] = str(HOME / "cache")
    rb.LeRobotStream(HOME / "lerobot_video", episodes=[0, 2])
    os.environ["RLDS_BRIDGE_CACHE"] = cache
    dataset = rb.TorchRLDSDataset(batches.pretraining(HOME))
    dataset.save_statistics(HOME / "statistics.json")
    dataset.statistics["cart"].save(HOME / "cart_statistics.json")
    write_json(HOME / "octo_config.json", octo.make_oxe_dataset_kwargs("bridge_dataset", "oxe", load_proprio=True))


def write_states():
    """Save each state in the middle of an iteration, and answer with how that same iteration goes on."""
    states = {}
    answers = {}
    for name, make in batches.RESUMABLE.items():
        for workers in (0, 2):
            dataset = make(HOME)
            dataset.set_epoch(1)
            iterator = iter(DataLoader(dataset, batch_size=None, num_workers=workers))
            batches.head(iterator, 3)
            key = f"state/{name}/{workers}"
            states[key] = dataset.state_dict(consumed=12) if workers else dataset.state_dict()
            answers[key] = plain(batches.continuation(iterator))
    for name in batches.STATEFUL:
        for workers in (0, 2):
            loader = batches.stateful_loader(HOME, name, workers)
            loader.dataset.set_epoch(1)
            iterator = iter(loader)
            batches.head(iterator, 3)
            key = f"stateful/{name}/{workers}"
            states[key] = json.loads(json.dumps(loader.state_dict()))
            answers[key] = plain(batches.continuation(iterator))
    write_json(HOME / "states.json", states)
    return answers


def find_answers(scratch):
    answers = {name: plain(case(HOME)) for name, case in batches.BATCHES.items()}
    for name, case in outputs.OUTPUTS.items():
        answers[name] = plain(outputs.outcome(case(HOME, scratch / name), scratch / name))
    for name in ("arm", "cart", "lerobot_video", "lerobot_images", "recording", "round_trip"):
        answers[f"episodes/{name}"] = plain(outputs.episodes(HOME / name))
    return answers


def describe_members(thing):
    """Methods by their parameters, and other attributes as null. What a foreign base class adds is left out."""
    kind = thing if inspect.isclass(thing) else type(thing)
    names = {name for base in kind.__mro__ if base.__module__.startswith("rlds_") for name in vars(base)}
    names |= set(vars(thing)) if thing is not kind and "gym" not in kind.__module__ else set()
    names |= {"logger"} & set(vars(thing))
    names = {name for name in names if name in (*api.PROTOCOLS, "__call__") or not name.startswith("_")}
    if "octo.dataset" in kind.__module__:
        names &= OCTO_MEMBERS
    else:
        names -= set(api.field_names(thing))
    members = {name: getattr(thing, name) for name in sorted(names)}
    return {
        name: api.parameters(member) if inspect.isroutine(member) and name not in api.PROTOCOLS else None
        for name, member in members.items()
    }


def describe_name(thing):
    if isinstance(thing, enum.EnumMeta):
        return {"values": {member.name: member.value for member in thing}}
    if thing is rlds_logger.RLDSStepType:
        return {"constants": {name: getattr(thing, name) for name in dir(thing) if name.isupper()}}
    if not callable(thing):
        return {"keys": sorted(thing)}
    if not inspect.isclass(thing):
        return {"parameters": api.parameters(thing)}
    public = [*rb.__all__, *rlds_logger.__all__]
    bases = [base for base in thing.__mro__[1:-1] if base.__name__ in public or not base.__module__.startswith("rlds_")]
    described = {"bases": [base.__name__ for base in bases if base.__module__ not in PLUMBING]}
    if issubclass(thing, Exception):
        return described
    fields = [name for name in api.field_names(thing) if not name.startswith("_")]
    if thing is not rb.Frames:  # only the package makes one
        described["parameters"] = api.parameters(thing)
    return described | {"fields": fields, "members": describe_members(thing)}


def describe_api(scratch):
    names = [(module, name) for module in (rb, octo, rlds_logger) for name in module.__all__]
    names += [(rlds_logger, "EnvLoggerBackend"), (octo.oxe, "standardize_oxe")]
    returned = {
        name: {"members": describe_members(thing), "fields": [] if "make_" in name else api.field_names(thing)}
        for name, thing in api.returned_objects(HOME, scratch).items()
    }
    commands = {}
    for program in api.PROGRAMS:
        commands[program] = api.describe_command(program)
        for name in re.findall(r"^    (\w+)", api.help_text(program), re.MULTILINE):
            commands[f"{program} {name}"] = api.describe_command(program, name)
    return {
        "exports": {module.__name__: module.__all__ for module in (rb, octo, rlds_logger)},
        "names": {f"{module.__name__}:{name}": describe_name(getattr(module, name)) for module, name in names},
        "returned": returned,
        "commands": commands,
    }


def write_json(path, content):
    path.write_text(json.dumps(content) + "\n")


def write_api(described):
    """One name a line."""
    sections = []
    for section, entries in described.items():
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
        sections.append(f'"{section}": {{\n{lines}\n}}')
    (SAVED / "api.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    HOME.mkdir()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["RLDS_BRIDGE_CACHE"] = f"{scratch}/cache"
            write_datasets()
            write_stored_formats()
            answers = write_states() | find_answers(Path(scratch))
            write_api(describe_api(Path(scratch)))
        (SAVED / "answers.json.xz").write_bytes(lzma.compress(json.dumps(answers).encode()))
        with tarfile.open(SAVED / "files.tar.xz", "w:xz") as archive:
            archive.add(HOME, ".", filter=without_owner)
    finally:
        shutil.rmtree(HOME)


if __name__ == "__main__":
    main()
