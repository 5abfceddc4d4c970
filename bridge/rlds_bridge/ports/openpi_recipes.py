"""Recipes for the LeRobot datasets that openpi trains on, with the keys that its conversion scripts write."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.stable_ids import stable_id
from rlds_bridge.recipes.fields import ALOHA_JOINTS, AXIS_ANGLE, STATE, XYZ, delta, joints
from rlds_bridge.recipes.recipe import Constant, Convert, Field, Recipe

ALOHA_GRIPPERS = [6, 13]

# Of ALOHA's arms: the shoulders and elbows turn the other way in pi0's pre-training data.
_MIRRORED_JOINTS = [1, 2, 8, 9]
# A stored gripper runs from 0 to 1. As a state that spans the fingers' travel, and as an action the motor's turn.
_FINGER_TRAVEL = (0.01844, 0.058)  # metres
_MOTOR_TURN = (-0.6213, 1.491)  # radians
_PI_TURN = (0.5476, 1.6296)  # radians: what pi0 calls 0 and 1
# The motor's horn moves each finger through a link.
_HORN = 0.022  # metres
_LINK = 0.036


@stable_id("aloha_state_to_pi")
def _state_to_pi(state: NDArray[np.float32]) -> NDArray[Any]:
    """ALOHA's joints as pi0 measures them: some mirrored, and each gripper as the angle of its motor."""
    result = _mirrored(state)
    travel = _along(_FINGER_TRAVEL, result[:, ALOHA_GRIPPERS])
    sine = (travel**2 + _HORN**2 - _LINK**2) / (2 * _HORN * travel)  # the law of cosines
    closed, opened = _PI_TURN
    result[:, ALOHA_GRIPPERS] = (np.arcsin(sine.clip(-1, 1)) - closed) / (opened - closed)
    return result


@stable_id("aloha_action_to_pi")
def _action_to_pi(action: NDArray[np.float32]) -> NDArray[Any]:
    """ALOHA's targets as pi0 commands them: some mirrored, and each gripper in radians from pi0's closed one."""
    result = _mirrored(action)
    result[:, ALOHA_GRIPPERS] = _along(_MOTOR_TURN, result[:, ALOHA_GRIPPERS]) - _PI_TURN[0]
    return result


def _mirrored(angles: NDArray[np.float32]) -> NDArray[np.float64]:
    result = angles.astype(np.float64)
    result[:, _MIRRORED_JOINTS] *= -1
    return result


def _along(span: tuple[float, float], fraction: NDArray[np.float64]) -> NDArray[np.float64]:
    start, end = span
    return start + fraction * (end - start)


LIBERO = Recipe(
    robot="Franka, simulated",
    cameras={"primary": "image", "wrist": "wrist_image"},
    action=[
        Field("actions", delta(*XYZ, *AXIS_ANGLE), columns=slice(6), absolute=False),
        Field("actions", "gripper_closed", columns=6, absolute=True),
    ],
    state=[Field("state", (*XYZ, *AXIS_ANGLE, "finger_0", "finger_1"))],
    language="task",
)
DROID = Recipe(
    robot="Franka",
    cameras={"primary": "exterior_image_1_left", "wrist": "wrist_image_left"},
    action=[
        Field("actions", delta(*joints(7)), columns=slice(7), absolute=False),
        Field("actions", "gripper_closed", columns=7, absolute=True),
    ],
    state=[Field("joint_position", joints(7)), Field("gripper_position", "gripper_closed")],
    language="task",
)
ALOHA = Recipe(
    robot="ALOHA",
    cameras={
        "primary": "observation/images/cam_high",
        "left_wrist": "observation/images/cam_left_wrist",
        "right_wrist": "observation/images/cam_right_wrist",
    },
    action=[Field("action", ALOHA_JOINTS, absolute=True)],
    state=[Field(STATE, ALOHA_JOINTS)],
    language="task",
)
ALOHA_SIM = replace(ALOHA, cameras={"primary": "observation/images/top"})


def adapted_to_pi(aloha: Recipe) -> Recipe:
    """An ALOHA recipe with openpi's `adapt_to_pi`. At inference openpi's `AlohaOutputs` is the inverse."""
    return replace(aloha, action=_converted(aloha.action, _action_to_pi), state=_converted(aloha.state, _state_to_pi))


def _converted(parts: Sequence[Field | Constant], convert: Convert) -> list[Field]:
    if len(parts) != 1 or not isinstance(parts[0], Field) or parts[0].convert is not None:
        raise ConfigError(
            f"adapt_to_pi needs the 14 joints in one Field with no convert; found {parts}. Pass adapt_to_pi=False."
        )
    return [replace(parts[0], convert=convert)]
