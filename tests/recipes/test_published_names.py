"""The catalogue finds datasets under the names and versions that they were really published with."""

import json
import warnings

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.formats.registry import open_reader
from rlds_bridge.recipes.catalogue import ENTRIES, RECIPES, bgr_keys, built_in, resolve_alias
from rlds_bridge.recipes.publications import PUBLICATIONS
from support import toy_data


def write(folder, inner_name, recipe):
    steps = {"language_instruction": ["go"] * 2}
    for key in [*recipe.cameras.values(), *(part.key for part in (*recipe.action, *recipe.state))]:
        *groups, name = key.split("/")
        node = steps.setdefault(groups[0], {}) if groups else steps
        node[name] = np.zeros((2, 8, 8, 3), np.uint8) if "image" in name else np.zeros((2, 8), np.float32)
    return rb.write_rlds(folder, [rb.Episode(steps)], name=inner_name)


@pytest.mark.parametrize(
    ("folder", "inner_name", "expected"),
    [
        ("droid/1.0.1", "droid_101", "droid"),
        ("droid_100/1.0.0", "r2d2_faceblur", "droid"),
        ("anywhere", "r2d2_faceblur", "droid"),
        ("droid_wipe/1.0.0", "r2d2_faceblur", "droid_wipe"),
        ("libero_10_no_noops/1.0.0", "liber_o10", "libero_10_no_noops"),
        ("anywhere", "libero_goal", "libero_goal_no_noops"),
        ("utaustin_mutex", "my_copy", "utaustin_mutex"),
    ],
)
def test_the_folder_and_the_inner_name_count(tmp_path, folder, inner_name, expected):
    assert built_in(open_reader(write(tmp_path / folder, inner_name, ENTRIES[expected]))).name == expected


def test_other_data_under_a_known_name_is_inferred_with_a_warning(tmp_path):
    path = rb.write_rlds(tmp_path / "droid", [toy_data.episode(0, 3)], name="mine")
    with pytest.warns(UserWarning, match="named like the catalogue's 'droid', but it has no action_dict/"):
        assert built_in(open_reader(path)) is None
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert built_in(open_reader(path.rename(tmp_path / "mine"))) is None


def test_bc_z_is_read_at_the_catalogues_version(tmp_path):
    for name in ("bc_z", "toto"):
        for version in ("0.1.0", "1.0.0"):
            rb.write_rlds(tmp_path / name / version, [toy_data.episode(0, 3)], name=name)
    assert open_reader(resolve_alias(tmp_path / "bc_z")).path.name == "0.1.0"
    assert open_reader(resolve_alias(tmp_path / "toto")).path.name == "1.0.0"


def test_every_publication_has_a_recipe():
    assert PUBLICATIONS.keys() <= RECIPES.keys()


def test_merge_and_convert_record_the_colour_order(tmp_path):
    recipe = ENTRIES["utaustin_mutex"]
    raw = write(tmp_path / "raw", "utaustin_mutex", recipe)

    def recorded(folder):
        return json.loads((tmp_path / folder / "meta/rlds_bridge.json").read_text())["colour_order"]

    rb.merge([raw], tmp_path / "merged", rename={"observation/wrist_image": "observation/hand"})
    assert recorded("merged") == {"observation/image": "bgr", "observation/hand": "bgr"}
    rb.convert(raw, tmp_path / "swapped", cameras="images", task="go")
    assert recorded("swapped") == dict.fromkeys(recipe.bgr, "rgb")
    rb.convert(raw, tmp_path / "as_stored", cameras="images", raw=True, task="go")
    assert recorded("as_stored") == dict.fromkeys(recipe.bgr, "bgr")
    assert bgr_keys(open_reader(raw), recipe, None) == set(recipe.bgr)
