import dataclasses
import hashlib
import json
import pickle

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge import octo
from rlds_bridge.core.errors import DataChangedError
from rlds_bridge.core.stable_ids import ATTRIBUTE
from rlds_bridge.recipes import converts
from rlds_bridge.recipes.catalogue import in_variant
from rlds_bridge.recipes.mixes import MIXES
from rlds_bridge.recipes.recipe import recipe_errors
from rlds_bridge.recipes.transforms import drop_final_observation
from support.toy_data import SHARED, first_batch, fixture, ids, needs_shared

VIEWS = ("primary", "secondary", "wrist")


def digest(image):
    data = image if isinstance(image, bytes) else image.tobytes()
    return hashlib.sha1(data).hexdigest()[:8] if data else ""


@needs_shared
@pytest.mark.parametrize("wrapped", [False, True], ids=["built in", "wrapped by the user"])
@pytest.mark.parametrize("name", sorted(path.parent.name for path in SHARED.glob("oxe*/*/expected.json")))
def test_recipes_give_what_octo_gives(name, wrapped):
    expected = json.loads((fixture(name) / "expected.json").read_text())
    kwargs = octo.make_oxe_dataset_kwargs(name, fixture(name).parent, VIEWS, load_depth=True, load_proprio=True)
    for key in ("image_obs_keys", "depth_obs_keys", "action_normalization_mask"):
        assert kwargs[key] == expected[key]
    if wrapped:
        inner = octo.ModuleSpec.instantiate(kwargs["standardize_fn"])
        kwargs["standardize_fn"] = lambda trajectory: inner(trajectory)
    dataset, _ = octo.make_dataset_from_rlds(**kwargs, train=True, skip_norm=True)
    episodes = sorted(dataset.iterator(), key=lambda episode: len(episode["action"]))
    for ours, theirs in zip(episodes, expected["episodes"], strict=True):
        np.testing.assert_allclose(ours["action"], theirs.pop("action"), atol=1e-5)
        if "xarm" not in name:  # Octo raises on its proprio
            np.testing.assert_allclose(ours["observation"]["proprio"], theirs.pop("proprio"), atol=1e-5)
        assert [text.decode() for text in ours["task"]["language_instruction"]] == theirs.pop("language_instruction")
        assert {key: [digest(image) for image in ours["observation"][key]] for key in theirs} == theirs


@needs_shared
@pytest.mark.filterwarnings("ignore:.*does not vary")
def test_the_whole_soup_streams_with_depth_and_proprio():
    views = [rb.Camera(view, (16, 16)) for view in VIEWS]
    sources = rb.oxe_mix("oxe_magic_soup", SHARED / "oxe")
    pipeline = rb.Pipeline(sources, cameras=views, depth=views, proprio=True, proprio_dim=8, goal=rb.Goal(), window=2)
    batch = first_batch(pipeline, 1024)
    assert set(batch["dataset_name"]) == set(MIXES["oxe_magic_soup"])
    for kind, attribute in (("image", "cameras"), ("depth", "depth")):
        for view in VIEWS:
            has = [view in getattr(rb.RECIPES[name], attribute) for name in batch["dataset_name"]]
            assert batch[f"task/pad_mask_dict/{kind}_{view}"].tolist() == has
            assert batch[f"task/{kind}_{view}"].reshape(1024, -1).any(axis=1).tolist() == has
    assert batch["task/pad_mask_dict/proprio"].tolist() == [bool(rb.RECIPES[n].state) for n in batch["dataset_name"]]


@needs_shared
def test_kuka_keeps_only_successes(tmp_path):
    stored = rb.open_dataset(SHARED / "oxe/kuka")
    episodes = [rb.Episode(e.steps, {**e.metadata, "success": n == 2}) for n, e in enumerate(stored)]
    folder = rb.write_rlds(tmp_path, episodes, name="kuka", schema=stored.schema)
    dataset = rb.TorchRLDSDataset(rb.Pipeline(folder), repeat=False)
    assert {episode for _, episode, _ in ids(dataset)} == {2}
    assert dataset.dropped == {"kuka": {"rejected by the recipe": 3}}


@needs_shared
@pytest.mark.parametrize(("kind", "pose"), [("pick_and_place", "end_effector_pose"), ("bimanual", "pose_r")])
def test_the_xarm_recipes_that_octo_raises_on(kind, pose):
    name = f"utokyo_xarm_{kind}_converted_externally_to_rlds"
    kwargs = octo.make_oxe_dataset_kwargs(name, SHARED / "oxe", load_proprio=True)
    ours = next(iter(octo.make_dataset_from_rlds(**kwargs, train=True, shuffle=False, skip_norm=True)[0]))
    stored = rb.open_dataset(fixture(name))[0].steps
    np.testing.assert_array_equal(ours["action"], stored["action"][:, -7:])
    np.testing.assert_array_equal(ours["observation"]["proprio"], stored["observation"][pose])


def test_every_recipe_is_complete():
    assert len(MIXES["oxe_magic_soup"]) == 25
    assert set().union(*MIXES.values()) <= rb.RECIPES.keys()
    for recipe in rb.RECIPES.values():
        assert recipe.robot and recipe.cameras
        assert all(part.names for part in (*recipe.action, *recipe.state))


@pytest.mark.parametrize(
    ("piece", "given", "expected"),
    [
        (converts.rel2abs_gripper, [0, 1, 0.05, -1, 0], [1, 0, 0, 1, 1]),
        (converts.rel2abs_gripper, [0, -1, 0], [0, 1, 1]),
        (converts.rel2abs_gripper, [0, 0], [1, 1]),
        (converts.binarize_gripper, [1, 0.7, 0.3, 0, 0.5, 0.99, 0.6, 0.5], [1, 0, 0, 0, 1, 1, 0.5, 0.5]),
    ],
)
def test_grippers(piece, given, expected):
    assert piece(np.array(given, np.float32)[:, None]).ravel().tolist() == expected


def test_euler_angles():
    half = np.sqrt(0.5)
    quaternions = [[0, 0, 0, 1], [np.sin(0.2), 0, 0, np.cos(0.2)], [0, 0, half, half], [0, half, 0, half]]
    expected = [[0, 0, 0], [0.4, 0, 0], [0, 0, np.pi / 2], [0, np.pi / 2, 0]]
    np.testing.assert_allclose(converts.euler_angles(np.array(quaternions, np.float32)), expected, atol=1e-6)


def code_in(value):
    """The functions and classes that a recipe's field is made of."""
    if dataclasses.is_dataclass(value):
        yield type(value)
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, list | tuple):
        for item in value:
            yield from code_in(item)
    elif callable(value):
        yield value


def test_all_code_in_built_in_recipes_has_a_stable_id_of_its_own(tmp_path):
    (tmp_path / "ranges.json").write_text("{}")
    recipes = [
        *rb.RECIPES.values(),
        *(in_variant(recipe, "openvla") for recipe in rb.RECIPES.values()),
        rb.droid_recipe(ranges=tmp_path / "ranges.json"),
        rb.Recipe(transform=drop_final_observation),
    ]
    names = [field.name for field in dataclasses.fields(rb.Recipe)]
    code = set(code_in([getattr(recipe, name) for recipe in recipes for name in names]))
    # Indexes are keyed by these. One that changes makes every user of it read their data again.
    assert sorted(vars(one).get(ATTRIBUTE, repr(one)) for one in code) == [
        "binarize_gripper/1", "clip_and_invert_gripper/1", "clip_gripper/1", "constant/1", "decode_instruction/1",
        "droid_moving/1", "droid_ranges/1", "droid_succeeded/1", "drop_final_observation/1", "euler_angles/1",
        "field/1", "invert_byte_gripper/1", "invert_gripper/1", "rel2abs_gripper/1", "relabel_from_states/1",
        "relabel_joint_deltas/1", "relabel_local_waypoints/1", "rename_depth_key/1", "subsample/1", "succeeded/1",
    ]  # fmt: skip


def test_every_entry_takes_openvlas_form_once():
    for name, entry in rb.RECIPES.items():
        converted = in_variant(pickle.loads(pickle.dumps(entry)), "openvla")
        assert converted == entry.for_openvla(), name
        assert in_variant(converted, "openvla") == converted, name
        assert in_variant(entry, "octo") is entry


def test_a_variant_leaves_the_users_choices_alone():
    own = rb.Recipe(state=["observation/state"])
    assert in_variant(own, "openvla") is own

    changed = in_variant(dataclasses.replace(rb.RECIPES["bridge_dataset"], transform=None), "openvla")
    assert changed.transform is None
    assert [name for part in changed.state for name in part.names][-2:] == ["padding", "gripper"]

    joints = rb.droid_recipe("joint_position")
    assert in_variant(joints, "openvla").state == joints.state
    assert in_variant(joints, "openvla").language == "language_instruction"


def test_data_that_changes_under_a_recipe_is_not_reported_as_damage():
    with pytest.raises(DataChangedError, match="^episode 3: replaced$"), recipe_errors("episode 3"):
        raise DataChangedError("replaced")
