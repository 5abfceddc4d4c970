"""The peers' saved answers, and how our samples are held against them."""

import json
from pathlib import Path

import numpy as np

import rlds_bridge as rb

from .inputs import flatten, marks
from .layouts import ALIASES, LONG, SIZE
from .questions import VIEWS, describe

TOLERANCE = 2e-5
ANSWERS = {path.stem: json.loads(path.read_text()) for path in Path(__file__).with_name("answers").glob("*.json")}

# These are published with red and blue swapped. The peers expect that to be mended beforehand, and a Pipeline mends it.
BGR = {
    "berkeley_autolab_ur5": {"image_wrist"},
    "berkeley_fanuc_manipulation": {"image_primary", "image_wrist"},
    f"stanford_hydra_dataset{LONG}": {"image_primary", "image_wrist"},
    "utaustin_mutex": {"image_primary", "image_wrist"},
}
PICTURES = [f"{kind}_{view}" for kind in ("image", "depth") for view in VIEWS]


def answered(peer):
    """The peer's answer for each dataset that it can load, also under our other names for that."""
    answers = {name: answer for name, answer in ANSWERS[peer]["recipes"].items() if "action" in answer}
    return answers | {alias: answers[name] for alias, name in ALIASES.items() if name in answers}


def one_pass(pipeline):
    """The dataset, and all its training samples in order, as arrays by path."""
    dataset = rb.TorchRLDSDataset(pipeline, batch_size=256, shuffle=False, repeat=False)
    (batch,) = dataset
    return dataset, {key: np.asarray(value) for key, value in flatten(batch).items()}


def with_everything(source, proprio=True):
    """A pipeline that loads all that a recipe gives."""
    cameras = [rb.Camera(view, SIZE) for view in VIEWS]
    return rb.Pipeline([source], cameras=cameras, depth=cameras, proprio=proprio)


def pictures_in(batch, name):
    """The marks of each view that a batch has, in the colours that are stored. Any other must be blank and masked."""
    found = {}
    for key in PICTURES:
        pixels = batch[f"observation/{key}"][:, 0]
        own = marks(pixels[..., ::-1] if key in BGR.get(name, ()) else pixels)
        assert batch[f"observation/pad_mask_dict/{key}"][:, 0].tolist() == [mark != 0 for mark in own], key
        if any(own):
            found[key] = own
    return found


def assert_close(ours, theirs, what):
    assert np.shape(ours) == np.shape(theirs), what
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE, equal_nan=False, err_msg=what)


def assert_described(array, theirs, what):
    """`theirs` is what `describe` made of the peer's array."""
    ours = describe(array)
    assert (ours["dtype"], ours["shape"]) == (theirs["dtype"], theirs["shape"]), what
    if ours["dtype"] == "text":
        assert ours["values"] == theirs["values"], what
    else:
        assert_close(ours["values"], theirs["values"], what)
