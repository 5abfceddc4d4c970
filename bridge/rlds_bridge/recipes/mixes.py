"""Octo's and OpenVLA's named mixes. The weights are meant to be multiplied by each dataset's size."""

from collections.abc import Mapping

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.recipes.catalogue import RECIPES, Variant

Weights = Mapping[str, float]

_RTX = {
    "fractal20220817_data": 0.54087122203,
    "kuka": 0.8341046294,
    "bridge_dataset": 1.0,
    "taco_play": 2.0,
    "jaco_play": 2.0,
    "berkeley_cable_routing": 3.0,
    "roboturk": 1.0,
    "nyu_door_opening_surprising_effectiveness": 5.0,
    "viola": 2.0,
    "berkeley_autolab_ur5": 1.0,
    "toto": 1.0,
}
_FRANKA = {
    "stanford_hydra_dataset_converted_externally_to_rlds": 1.0,
    "austin_buds_dataset_converted_externally_to_rlds": 3.0,
    "nyu_franka_play_dataset_converted_externally_to_rlds": 3.0,
    "maniskill_dataset_converted_externally_to_rlds": 0.1,
    "furniture_bench_dataset_converted_externally_to_rlds": 0.1,
    "cmu_franka_exploration_dataset_converted_externally_to_rlds": 5.0,
    "austin_sailor_dataset_converted_externally_to_rlds": 1.0,
    "austin_sirius_dataset_converted_externally_to_rlds": 1.0,
    "berkeley_rpt_converted_externally_to_rlds": 1.0,
    "kaist_nonprehensile_converted_externally_to_rlds": 3.0,
    "stanford_robocook_converted_externally_to_rlds": 1.0,
    "iamlab_cmu_pickup_insert_converted_externally_to_rlds": 1.0,
    "utaustin_mutex": 1.0,
    "cmu_play_fusion": 1.0,
}
_SOUP = {
    "fractal20220817_data": 0.54087122203,
    "kuka": 0.8341046294,
    "bridge_dataset": 1.0,
    "taco_play": 2.0,
    "jaco_play": 1.0,
    "berkeley_cable_routing": 1.0,
    "roboturk": 2.0,
    "nyu_door_opening_surprising_effectiveness": 1.0,
    "viola": 2.0,
    "berkeley_autolab_ur5": 2.0,
    "toto": 1.0,
    "language_table": 0.1,
    "stanford_hydra_dataset_converted_externally_to_rlds": 2.0,
    "austin_buds_dataset_converted_externally_to_rlds": 1.0,
    "nyu_franka_play_dataset_converted_externally_to_rlds": 3.0,
    "furniture_bench_dataset_converted_externally_to_rlds": 0.1,
    "ucsd_kitchen_dataset_converted_externally_to_rlds": 2.0,
    "austin_sailor_dataset_converted_externally_to_rlds": 1.0,
    "austin_sirius_dataset_converted_externally_to_rlds": 1.0,
    "bc_z": 0.2,
    "dlr_edan_shared_control_converted_externally_to_rlds": 1.0,
    "iamlab_cmu_pickup_insert_converted_externally_to_rlds": 1.0,
    "utaustin_mutex": 1.0,
    "berkeley_fanuc_manipulation": 2.0,
    "cmu_stretch": 1.0,
}
_FLEXIBLE = {
    "berkeley_mvp_converted_externally_to_rlds": 1.0,
    "gnm_dataset": 1.0,
    "aloha_static_dataset": 3.0,
    "aloha_mobile_dataset": 2.0,
    "dobbe": 1.0,
    "roboset": 0.5,
    "rh20t": 0.5,
}


def _for_openvla(weights: Weights, *without: str) -> dict[str, float]:
    """OpenVLA's form of a mix: it has no dataset that lacks a fixed camera, and another name for Bridge."""
    dropped = ("nyu_door_opening_surprising_effectiveness", *without)
    kept = {name: weight for name, weight in weights.items() if name not in dropped}
    return {name.replace("bridge_dataset", "bridge_orig"): weight for name, weight in kept.items()}


_PLUS = {**_for_openvla(_SOUP), "fmb_dataset": 1.0, "dobbe": 0.2, "droid": 0.06}
MIXES: Mapping[str, Weights] = {
    "bridge": {"bridge_dataset": 1.0},
    "rtx": _RTX,
    "rtx_franka": {**_RTX, **_FRANKA},  # Octo and OpenVLA list four datasets twice, and use the first weight
    "oxe_magic_soup": _SOUP,
    "oxe_flex_act_soup": {**_SOUP, **_FLEXIBLE},
}
OPENVLA_MIXES: Mapping[str, Weights] = {
    "bridge": {"bridge_orig": 1.0},
    "bridge_rt_1": {"bridge_orig": 1.0, "fractal20220817_data": 1.0},
    "libero_4_task_suites_no_noops": {f"libero_{suite}_no_noops": 1.0 for suite in ("spatial", "object", "goal", "10")},
    "rtx": _for_openvla(_RTX),
    # OpenVLA lists berkeley_rpt, but refuses it for its joint actions.
    "rtx_franka": _for_openvla(MIXES["rtx_franka"], "berkeley_rpt_converted_externally_to_rlds"),
    "oxe_magic_soup": _for_openvla(_SOUP, "bc_z"),
    "oxe_magic_soup_plus": _PLUS,
    "oxe_magic_soup_plus_minus": {**_for_openvla(_PLUS, "language_table", "droid"), "fractal20220817_data": 1.0},
}


def weights_of(mix: str, variant: Variant = "octo") -> Weights:
    """A mix's weights, by dataset. A name that Octo and OpenVLA both use means `variant`'s mix.

    A dataset's name is a mix of one.
    """
    mixes = {**MIXES, **OPENVLA_MIXES} if variant == "openvla" else {**OPENVLA_MIXES, **MIXES}
    if mix not in mixes and mix not in RECIPES:
        raise ConfigError(f"There is no mix or dataset {mix!r}. {choices(mix, mixes)}")
    return mixes.get(mix, {mix: 1.0})
