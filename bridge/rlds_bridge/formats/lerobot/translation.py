"""From LeRobot's feature names to the common vocabulary. `feature_map.py` goes the other way."""

import re

from rlds_bridge.formats.lerobot.features import INDEX_COLUMNS, Feature
from rlds_bridge.formats.lerobot.naming import paths
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.vocabulary import FLAGS, Origin, Translation

_COMMON_PATHS = {"task": "language_instruction", "next.reward": "reward", "next.discount": "discount"}
_ENDINGS = ("next/terminated", "next/success", "next/done")  # the first that a dataset has tells termination


def translate(reader: LeRobotReader) -> Translation:
    """Which feature becomes which key, and what converting back will need."""
    features = {**reader.description.features, "task": Feature("task", "string")}
    stored = paths(features)
    common = {}
    for name, feature in features.items():
        path = _COMMON_PATHS.get(name, stored[name])
        if feature.is_camera:  # Octo and OpenVLA look for cameras directly under the observation
            path = "observation/" + re.sub(r"^observation\.(images\.)?", "", name).replace(".", "_")
        common[name] = stored[name] if path in stored.values() else path

    counted_anew = {"task", *(feature.name for feature in INDEX_COLUMNS)}
    names_back = {name: name for name in features if name not in counted_anew}
    # LeRobot's own timestamps are frame numbers over the rate, in float32. Any others are data.
    if "timestamp" in features and features["timestamp"].dtype != "float32":
        names_back["timestamp"] = "extra.timestamp"
    about = {stored[name]: {"name": back, "names": features[name].names} for name, back in names_back.items()}
    return Translation(
        stored,
        common,
        task=stored["task"],
        terminal=next((path for path in _ENDINGS if path in stored.values()), None),
        reserved=FLAGS,
        origin=Origin(about, stored["task"], list(reader.description.tasks.values())),
    )
