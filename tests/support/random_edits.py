"""Random edits, made both to a dataset and to a plain list of its episodes."""

import copy
import random
from dataclasses import dataclass

import rlds_bridge as rb
from support.lerobot_sets import make
from support.marked_frames import task


@dataclass
class Take:
    """An episode of `lerobot_sets.make`: its number there, and the steps of it that are left, with their tasks."""

    number: int
    steps: list
    tasks: list
    split: str
    success: bool
    who: str


def start(folder, format, **options):
    """A dataset, and its list of takes."""
    lengths, val = (7, 2, 8, 5), (4, 6)
    root = make(folder, lengths, val=val, **({} if format == "rlds" else {"format": format}), **options)
    takes = [
        Take(e, list(range(n)), [task(e, t) for t in range(n)], "train" if e < 4 else "val", e % 2 == 0, f"desk {e}")
        for e, n in enumerate(lengths + val)
    ]
    return (root.with_name(f"{root.name}-rlds") if format == "rlds" else root), takes


def random_edits(root, takes, seed, count):
    """Edit the dataset in place `count` times, and give the list as it should be after each."""
    rng = random.Random(seed)
    earlier = []
    for _ in range(count):
        if earlier and rng.random() < 0.2:
            rb.edit(root, undo=True)
            takes = earlier.pop()
        else:
            before = copy.deepcopy(takes)
            arguments, takes = _random_edit(rng, copy.deepcopy(takes))
            if rb.edit(root, **arguments).changes:
                earlier.append(before)
        yield takes


def _random_edit(rng, takes):
    labels = [f"{take.split}:{[t.split for t in takes[:at]].count(take.split)}" for at, take in enumerate(takes)]
    arguments = {name: {} for name in ("task", "success", "metadata", "trim", "move")} | {"delete": []}
    kinds = rng.choice([["task"], ["task", "success", "metadata"], list(arguments)])
    stay, moved = [], []
    for label, take in zip(labels, takes, strict=True):
        chosen = [kind for kind in kinds if rng.random() < 0.3]
        if "trim" in chosen:
            first = rng.randrange(len(take.steps))
            cut = slice(first, rng.randrange(first + 1, len(take.steps) + 1))
            arguments["trim"][label] = cut
            take.steps, take.tasks = take.steps[cut], take.tasks[cut]
        if "task" in chosen:
            arguments["task"][label] = text = rng.choice(["let go", "größe 0", "<b>stack</b>", "wipe"])
            take.tasks = [text] * len(take.steps)
        if "success" in chosen:
            arguments["success"][label] = take.success = not take.success
        if "metadata" in chosen:
            take.who = f"operator {rng.randrange(9)}"
            arguments["metadata"][label] = {"who": take.who}
        if "delete" in chosen and stay:
            arguments["delete"].append(label)
        elif "move" in chosen:
            arguments["move"][label] = take.split = "val" if take.split == "train" else "train"
            moved.append(take)
        else:
            stay.append(take)
    return arguments, sorted(stay + moved, key=lambda take: take.split)
