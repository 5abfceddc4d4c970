"""No recipe goes unchecked, and no saved answer is out of date."""

import pytest

import rlds_bridge as rb

from .comparing import ANSWERS, answered
from .inputs import digest
from .layouts import ALIASES, LAYOUTS, LONG

# Recipes that neither peer can run, each with the reason.
NO_PEER = {}

# Where a peer raises on a dataset that it lists: when, and why.
RAISES = {
    "octo": {
        "mujoco_manip": ("with proprio", "its transform makes no proprio"),
        "robo_net": ("always", "its transform joins tensors without giving an axis"),
        f"utokyo_xarm_bimanual{LONG}": ("always", "its transform reads a key that the dataset lacks"),
        f"utokyo_xarm_pick_and_place{LONG}": ("with proprio", "its transform makes no proprio"),
    },
    "openvla": {
        f"berkeley_mvp{LONG}": ("always", "it refuses joint actions"),
        f"berkeley_rpt{LONG}": ("always", "it refuses joint actions"),
        "bridge_oxe": ("with secondary", "it names a camera that the dataset lacks"),
        "roboset": ("always", "it refuses joint actions"),
    },
}


def test_every_recipe_is_checked_or_listed_with_the_reason():
    checked = answered("octo").keys() | answered("openvla").keys()
    assert rb.RECIPES.keys() - checked == NO_PEER.keys(), "Add it to layouts.py and run ask.py, or to NO_PEER."


def test_every_dataset_of_the_peers_has_a_recipe():
    known = ANSWERS["octo"]["recipes"].keys() | ANSWERS["openvla"]["recipes"].keys()
    assert known == LAYOUTS.keys()
    assert known | ALIASES.keys() <= rb.RECIPES.keys()


@pytest.mark.parametrize("peer", ["octo", "openvla"])
def test_a_peer_raises_only_where_the_reason_is_known(peer):
    raised = {name: answer["raises"] for name, answer in ANSWERS[peer]["recipes"].items() if "raises" in answer}
    assert raised == {name: when for name, (when, _) in RAISES[peer].items()}


@pytest.mark.parametrize("peer", ["octo", "openvla"])
def test_the_answers_are_to_these_inputs(peer):
    outdated = [name for name, answer in ANSWERS[peer]["recipes"].items() if answer["inputs"] != digest(name)]
    assert not outdated, "Run ask.py."
