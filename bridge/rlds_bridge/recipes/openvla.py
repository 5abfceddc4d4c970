"""The datasets that OpenVLA and openpi add. Their values agree with OpenVLA's, but for its padding of the state."""

from dataclasses import replace

from rlds_bridge.recipes.converts import binarize_gripper, clip_and_invert_gripper
from rlds_bridge.recipes.droid import droid_recipe
from rlds_bridge.recipes.entry import CatalogEntry, padding
from rlds_bridge.recipes.fields import (
    AXIS_ANGLE,
    DELTA_POSE,
    FRONT,
    FRONT_AND_WRIST,
    GRIPPER,
    INSTRUCTION,
    OBSERVED_INSTRUCTION,
    RPY,
    STATE,
    XYZ,
    delta,
    gripper,
)
from rlds_bridge.recipes.magic_soup import SOUP
from rlds_bridge.recipes.recipe import Constant, Field
from rlds_bridge.recipes.transforms import RelabelFromStates

_BRIDGE = replace(SOUP["bridge_dataset"], transform=RelabelFromStates(skip_first=1), openvla={})
_DROID = droid_recipe()
assert isinstance(_DROID, CatalogEntry)
_GNM = CatalogEntry(
    cameras={"wrist": "observation/image"},
    action=(Field("action", delta("x", "y")), Constant(delta("z", *RPY)), Constant(GRIPPER, 0, normalize=False)),
    state=(
        Field("observation/position", ("x", "y")),
        Constant(("z", "roll", "pitch")),
        Field("observation/yaw", "yaw"),
    ),
    language=INSTRUCTION,
)
_TDROID = CatalogEntry(
    robot="Franka",
    rate=5,
    cameras={"primary": "observation/static_image"},
    depth={"primary": "observation/static_depth_image"},
    action=(DELTA_POSE, gripper("action", convert=binarize_gripper)),
    state=(
        Field("observation/cartesian_position", XYZ + RPY, columns=slice(6)),
        Field("observation/gripper_position", GRIPPER, columns=-1),
    ),
    language=INSTRUCTION,
)
_TDROID_TASKS = (
    "carrot_in_bowl",
    "pour_corn_in_pot",
    "flip_pot_upright",
    "move_object_onto_plate",
    "knock_object_over",
    "cover_object_with_towel",
)
_LIBERO_STATE = (
    Field(STATE, XYZ + AXIS_ANGLE, columns=slice(6)),
    Field(STATE, ("finger_0", "finger_1"), columns=slice(-2, None)),
)
_LIBERO = CatalogEntry(
    robot="Franka, simulated",
    rate=20,
    cameras=FRONT_AND_WRIST,
    action=(
        Field("action", delta(*XYZ, *AXIS_ANGLE), columns=slice(6)),
        gripper("action", convert=clip_and_invert_gripper),
    ),
    state=_LIBERO_STATE,
    language=INSTRUCTION,
    openvla={"state": (_LIBERO_STATE[0], padding(1), _LIBERO_STATE[1])},
)

ADDED = {
    "bridge_orig": replace(
        _BRIDGE, notes="OpenVLA's name for `bridge_dataset`. The first step, whose action is zeros, goes too."
    ),
    "bridge": replace(
        _BRIDGE,
        cameras=FRONT,
        language=OBSERVED_INSTRUCTION,
        aliases=["bridge_oxe"],
        notes="The older and smaller copy in the OXE bucket. Its first and last steps go.",
    ),
    "berkeley_gnm_recon": replace(_GNM, robot="Jackal", rate=3),
    "berkeley_gnm_cory_hall": replace(_GNM, robot="RC car", rate=5),
    "berkeley_gnm_sac_son": replace(_GNM, robot="TurtleBot 2", rate=10),
    "droid": _DROID,
    "droid_wipe": replace(
        _DROID,
        keep=None,
        swap=(),
        language=INSTRUCTION,
        aliases=(),
        notes="",
        cameras={"primary": _DROID.cameras["secondary"], "wrist": _DROID.cameras["wrist"]},
        openvla={"state": _DROID.state},
    ),
    **{f"tdroid_{task}": _TDROID for task in _TDROID_TASKS},
    **{f"libero_{suite}_no_noops": _LIBERO for suite in ("spatial", "object", "goal", "10")},
}
