"""Octo's named mixes. The weights are meant to be multiplied by each dataset's size."""

from collections.abc import Mapping
from types import MappingProxyType

MIXES: Mapping[str, Mapping[str, float]] = MappingProxyType({
    "bridge": {"bridge_dataset": 1.0},
    "rtx": {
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
    },
    "oxe_magic_soup": {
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
    },
})  # fmt: skip
