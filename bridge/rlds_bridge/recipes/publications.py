"""Where the catalogue's datasets are published. All of it comes from the sources that docs/download.md names."""

from collections.abc import Mapping
from dataclasses import dataclass

OXE = "gs://gresearch/robotics"
_RAIL = "https://rail.eecs.berkeley.edu/datasets/bridge_release/data/tfds"
_LIBERO = "hf://datasets/openvla/modified_libero_rlds"
_LONG = "_converted_externally_to_rlds"
_MIB = 2**20
_GIB = 2**30


@dataclass(frozen=True)
class Publication:
    """The public copy of one dataset, which lies at `root/folder/version`."""

    root: str
    folder: str
    version: str
    size: float | None
    """About how many bytes it has. None if no source says."""
    inner_names: tuple[str, ...] = ()
    """The name in its dataset_info.json and its shards, where that is not the folder's. Older versions' follow."""
    avoids_newer: bool = False
    """Whether this version is read even where a newer one lies beside it."""
    prepared_without_failures: bool = False
    """Whether Octo's preparation drops the episodes that the recipe does not keep."""

    @property
    def address(self) -> str:
        return f"{self.root}/{self.folder}/{self.version}"


_FIRST_RELEASE = {
    f"asu_table_top{_LONG}": 737.60 * _MIB,
    f"austin_buds_dataset{_LONG}": 1.49 * _GIB,
    f"austin_sailor_dataset{_LONG}": 18.85 * _GIB,
    f"austin_sirius_dataset{_LONG}": 6.55 * _GIB,
    "berkeley_autolab_ur5": 76.39 * _GIB,
    "berkeley_cable_routing": 4.67 * _GIB,
    "berkeley_fanuc_manipulation": 8.85 * _GIB,
    "berkeley_gnm_cory_hall": 1.39 * _GIB,
    "berkeley_gnm_recon": 18.73 * _GIB,
    "berkeley_gnm_sac_son": 7.00 * _GIB,
    f"berkeley_mvp{_LONG}": 12.34 * _GIB,
    f"berkeley_rpt{_LONG}": 40.64 * _GIB,
    "bridge": 387.49 * _GIB,
    f"cmu_franka_exploration_dataset{_LONG}": 602.24 * _MIB,
    "cmu_play_fusion": 6.68 * _GIB,
    "cmu_stretch": 728.06 * _MIB,
    "columbia_cairlab_pusht_real": 2.80 * _GIB,
    f"dlr_edan_shared_control{_LONG}": 3.09 * _GIB,
    f"dlr_sara_grid_clamp{_LONG}": 1.65 * _GIB,
    f"dlr_sara_pour{_LONG}": 2.92 * _GIB,
    "fractal20220817_data": 111.07 * _GIB,
    f"furniture_bench_dataset{_LONG}": None,
    f"iamlab_cmu_pickup_insert{_LONG}": 50.29 * _GIB,
    "imperialcollege_sawyer_wrist_cam": 81.87 * _MIB,
    "jaco_play": 9.24 * _GIB,
    f"kaist_nonprehensile{_LONG}": 11.71 * _GIB,
    "language_table": 399.23 * _GIB,  # the size is that of 0.0.1
    f"maniskill_dataset{_LONG}": 151.05 * _GIB,
    "nyu_door_opening_surprising_effectiveness": 7.12 * _GIB,
    f"nyu_franka_play_dataset{_LONG}": 5.18 * _GIB,
    f"nyu_rot_dataset{_LONG}": 5.33 * _MIB,
    "roboturk": 45.39 * _GIB,
    f"stanford_hydra_dataset{_LONG}": 72.48 * _GIB,
    f"stanford_kuka_multimodal_dataset{_LONG}": 31.98 * _GIB,
    f"stanford_mask_vit{_LONG}": 76.17 * _GIB,
    f"stanford_robocook{_LONG}": 124.62 * _GIB,
    "taco_play": 47.77 * _GIB,
    f"tokyo_u_lsmo{_LONG}": 335.71 * _MIB,
    "toto": 127.66 * _GIB,
    f"ucsd_kitchen_dataset{_LONG}": 1.33 * _GIB,
    f"ucsd_pick_and_place_dataset{_LONG}": 3.53 * _GIB,
    "uiuc_d3field": 15.82 * _GIB,
    "utaustin_mutex": 20.79 * _GIB,
    f"utokyo_pr2_opening_fridge{_LONG}": 360.57 * _MIB,
    f"utokyo_pr2_tabletop_manipulation{_LONG}": 829.37 * _MIB,
    f"utokyo_xarm_bimanual{_LONG}": 138.44 * _MIB,
    f"utokyo_xarm_pick_and_place{_LONG}": 1.29 * _GIB,
    "viola": 10.40 * _GIB,
}
_BRIDGE_V2 = Publication(_RAIL, "bridge_dataset", "1.0.0", 124e9)

PUBLICATIONS: Mapping[str, Publication] = {
    **{name: Publication(OXE, name, "0.1.0", size) for name, size in _FIRST_RELEASE.items()},
    "aloha_mobile_dataset": Publication(OXE, "aloha_mobile", "0.0.1", 47.42 * _GIB),
    "bc_z": Publication(OXE, "bc_z", "0.1.0", 80.54 * _GIB, avoids_newer=True),
    "bridge_dataset": _BRIDGE_V2,
    "bridge_orig": _BRIDGE_V2,
    "cmu_playing_with_food": Publication(OXE, "cmu_playing_with_food", "1.0.0", None),
    "dobbe": Publication(OXE, "dobbe", "0.0.1", 21.21 * _GIB),
    "droid": Publication(OXE, "droid", "1.0.1", 1.7e12, ("droid_101", "r2d2_faceblur")),
    "droid_100": Publication(OXE, "droid_100", "1.0.0", 2.04 * _GIB, ("r2d2_faceblur",)),
    "fmb_dataset": Publication(OXE, "fmb", "0.0.1", 356.63 * _GIB),
    "kuka": Publication(OXE, "kuka", "0.1.0", 778.02 * _GIB, prepared_without_failures=True),
    "libero_10_no_noops": Publication(_LIBERO, "libero_10_no_noops", "1.0.0", 3.66e9, ("liber_o10",)),
    "libero_goal_no_noops": Publication(_LIBERO, "libero_goal_no_noops", "1.0.0", None, ("libero_goal",)),
    "libero_object_no_noops": Publication(_LIBERO, "libero_object_no_noops", "1.0.0", None, ("libero_object",)),
    "libero_spatial_no_noops": Publication(_LIBERO, "libero_spatial_no_noops", "1.0.0", None, ("libero_spatial",)),
    "robo_net": Publication(OXE, "robo_net", "1.0.0", 799.91 * _GIB),
    "roboset": Publication(OXE, "robo_set", "0.0.1", 179.42 * _GIB),
}
"""By a dataset's name in the catalogue, or by an alias that stands for other files."""


def size_text(size: float | None) -> str:
    """A number of bytes, for people to read."""
    if size is None:
        return "unknown size"
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size / 1e3:.1f} kB"
