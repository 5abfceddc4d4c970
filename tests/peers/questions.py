"""The settings that the peers and the tests share, and the form in which whole samples are compared."""

import numpy as np

from .inputs import marks

VIEWS = ("primary", "secondary", "wrist")

# Whole pipelines run on this dataset. It has a primary camera and none on the wrist.
PIPELINE_DATASET = "fractal20220817_data"
PIPELINE_SIZES = {"primary": (8, 8), "wrist": (2, 2)}
# Each case is a normalisation and Octo's `traj_transform_kwargs`.
OCTO_PIPELINES = {
    "normal, window 2, horizon 4": ("normal", {"window_size": 2, "action_horizon": 4}),
    "bounds, window 3, horizon 3, padded": (
        "bounds",
        {"window_size": 3, "action_horizon": 3, "max_action_dim": 9, "max_proprio_dim": 8},
    ),
    # At this distance the goal is always the step itself, so the random draw does not matter.
    "normal, goal, horizon 3": (
        "normal",
        {
            "action_horizon": 3,
            "goal_relabeling_strategy": "uniform",
            "goal_relabeling_kwargs": {"max_goal_distance": 1},
        },
    ),
}
# OpenVLA's names for its normalisations, and ours.
OPENVLA_NORMALIZATIONS = {"normal": "normal", "bounds": "min_max", "bounds_q99": "bounds_q99"}
OPENVLA_WINDOW = 2
OPENVLA_FUTURE_ACTIONS = 2


def describe(array):
    """An array's type, shape and flat values, as JSON holds them. A decoded picture's value is its mark."""
    array = np.asarray(array)
    values = array.ravel()
    if array.dtype.kind in "OSU":
        texts = [text.decode() if isinstance(text, bytes) else str(text) for text in values]
        return {"dtype": "text", "shape": list(array.shape), "values": texts}
    if array.dtype == np.uint8:
        values = np.array(marks(array.reshape(-1, *array.shape[-3:])))
    return {"dtype": array.dtype.name, "shape": list(array.shape), "values": rounded(values)}


def rounded(array):
    """Nested lists of numbers with five decimals, which is enough for a tolerance of 2e-5."""
    array = np.asarray(array)
    return np.round(array.astype(float), 5).tolist() if array.dtype.kind == "f" else array.astype(int).tolist()


def folded(chunk):
    """A chunk of actions as one vector, which keeps the answers small. Each offset has its own weight."""
    chunk = np.asarray(chunk, float)
    return rounded(np.cos(np.arange(len(chunk))) @ chunk / np.sqrt(len(chunk)))


def middle_mark(picture):
    """The mark of a picture that may have black bars."""
    height, width, _ = picture.shape
    return marks([picture[height // 2, width // 2][None, None]])[0]
