"""What the keys of the well-known layouts mean: ALOHA's, robomimic's and LIBERO's."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rlds_bridge.core.language import LANGUAGE_KEYS
from rlds_bridge.core.text import as_text

_ROOTS = {"observations": "observation", "obs": "observation", "actions": "action", "rewards": "reward"}
_ALOHA_JOINTS = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
_ALOHA_ARMS = tuple(f"{side}_{joint}" for side in ("left", "right") for joint in _ALOHA_JOINTS)
_ALOHA_RATE = 50
_ROBOSUITE_RATE = 20
_ROBOMIMIC_STATE = ("eef_pos", "eef_quat", "gripper_qpos")
_POSE = ("x", "y", "z", "rx", "ry", "rz")
_INSTRUCTIONS = (*LANGUAGE_KEYS, "language_raw", "lang", "prompt", "task_description")

BOOKKEEPING = ("compress", "compress_len", "num_samples")
"""Attributes and datasets that only describe how the others are stored."""


@dataclass(frozen=True)
class Layout:
    """What is known of a dataset beside its arrays."""

    name: str | None = None
    rate: float | None = None
    robot: str | None = None
    action_keys: tuple[str, ...] = ()
    state_keys: tuple[str, ...] = ()
    dimension_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    unread: tuple[str, ...] = ()
    """Groups, datasets and attributes that repeat others, or belong to a simulator."""
    has_bgr_jpegs: bool = False
    notes: tuple[str, ...] = ()


def common_path(name: str) -> str:
    """The path in the steps of a dataset, from its own within the episode."""
    root, slash, rest = name.partition("/")
    root = _ROOTS.get(root, root)
    return root + slash + (rest.removeprefix("images/") if root == "observation" else rest)


def recognise(episode: Any) -> Layout:
    """The layout that an episode's `h5py.Group` has."""
    attributes = {**episode.file.attrs, **episode.parent.attrs, **episode.attrs}
    stated = next((attributes[key] for key in ("fps", "frame_rate", "rate") if key in attributes), None)
    settings = _object(attributes.get("env_args")).get("env_kwargs") or {}
    rate = _positive(stated) or _positive(settings.get("control_freq"))
    if "observations/qpos" in episode and "action" in episode:
        return _aloha(episode, rate)
    if "actions" in episode and ("obs" in episode or "states" in episode):
        return _robosuite(episode, rate, settings, attributes)
    return Layout(rate=rate)


def instruction_of(episode: Any) -> str | None:
    """What an episode, or its file, says that the task is."""
    for node in (episode, episode.parent, episode.file):
        places = [node.attrs, _object(node.attrs.get("problem_info")), _object(node.attrs.get("ep_meta"))]
        for text in (place.get(key) for place in places for key in _INSTRUCTIONS):
            if isinstance(text, list) and all(isinstance(word, str) for word in text):
                text = "".join(text)
            if isinstance(text, str | bytes):
                return as_text(text).strip('"')
    for dataset in (episode.get(key) for key in _INSTRUCTIONS):
        if getattr(dataset, "shape", None) in ((), (1,)) and dataset.dtype.kind in "OS":
            return as_text(dataset[0] if dataset.shape else dataset[()])
    return None


def _aloha(episode: Any, rate: float | None) -> Layout:
    vectors = ("action", "observations/qpos", "observations/qvel", "observations/effort")
    shapes = {name: getattr(episode.get(name), "shape", ())[1:] for name in (*vectors, "base_action")}
    names = {common_path(name): _ALOHA_ARMS for name in vectors if shapes[name] == (len(_ALOHA_ARMS),)}
    is_aloha = "action" in names
    is_mobile = shapes["base_action"] == (2,)
    return Layout(
        name="ALOHA",
        rate=rate or (_ALOHA_RATE if is_aloha else None),
        robot="aloha" if is_aloha else None,
        action_keys=("action", "base_action") if is_mobile else (),
        state_keys=("observation/qpos",) if shapes["observations/qpos"] else (),
        dimension_names={**names, "base_action": ("linear_vel", "angular_vel")} if is_mobile else names,
        has_bgr_jpegs=True,  # it hands RGB to OpenCV's encoder, which expects BGR
        notes=(f"The files state no rate, so it is ALOHA's {_ALOHA_RATE} Hz. --fps sets another.",)
        if is_aloha and not rate
        else (),
    )


def _robosuite(episode: Any, rate: float | None, settings: Mapping[str, Any], attributes: Mapping[str, Any]) -> Layout:
    observed = list(episode.get("obs", ()))
    robots = settings.get("robots")
    robot = robots[0] if isinstance(robots, list) and robots else robots
    is_libero = {"ee_states", "gripper_states"} <= set(observed)
    arms = sorted({match[0] for name in observed if (match := re.match(r"robot\d+_", name))})
    state = ["ee_states", "gripper_states"] if is_libero else [arm + part for arm in arms for part in _ROBOMIMIC_STATE]
    names = {}
    if is_libero and episode["actions"].shape[1:] == (7,) and episode["obs/ee_states"].shape[1:] == (6,):
        names = {"action": (*(f"delta_{axis}" for axis in _POSE), "gripper"), "observation/ee_states": _POSE}
    is_upside_down = as_text(attributes.get("macros_image_convention", "")) == "opengl"
    return Layout(
        name="LIBERO" if is_libero else "robomimic",
        rate=rate or (_ROBOSUITE_RATE if is_libero else None),
        robot=robot.lower() if isinstance(robot, str) else None,
        state_keys=tuple(f"observation/{name}" for name in state if name in observed),
        dimension_names=names,
        unread=("next_obs", "model_file", "init_state", "ep_meta", "camera_info", *(["states"] if observed else [])),
        notes=("The images stay upside down, as they are stored and as the simulator gives them.",)
        if is_upside_down
        else (),
    )


def _object(text: Any) -> dict[str, Any]:
    """The object in an attribute of JSON. Empty for any other."""
    try:
        content = json.loads(text)
    except (TypeError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _positive(value: Any) -> float | None:
    try:
        return float(value) if 0 < float(value) < 1e6 else None
    except (TypeError, ValueError):
        return None
