"""Our two APIs beside the saved answers of Octo's own loader."""

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge import octo

from .comparing import (
    ANSWERS,
    PICTURES,
    answered,
    assert_close,
    assert_described,
    one_pass,
    pictures_in,
    with_everything,
)
from .inputs import FAILED_EPISODE, flatten, marks
from .questions import OCTO_PIPELINES, PIPELINE_DATASET, PIPELINE_SIZES, VIEWS

RECIPES = answered("octo")
pytestmark = pytest.mark.filterwarnings("ignore:.*does not vary")


def all_steps(dataset):
    episodes = [flatten(episode) for episode in dataset.iterator()]
    return {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}


@pytest.mark.parametrize("name", RECIPES)
def test_make_dataset_from_rlds_gives_octos_steps(name, data_dir):
    theirs = RECIPES[name]
    kwargs = octo.make_oxe_dataset_kwargs(name, data_dir, VIEWS, load_depth=True, load_proprio="proprio" in theirs)
    dataset, _ = octo.make_dataset_from_rlds(**kwargs, train=True, shuffle=False, skip_norm=True)
    ours = all_steps(dataset)

    assert kwargs["action_normalization_mask"] == theirs["action_normalization_mask"]
    assert ours["observation/timestep"].tolist() == theirs["timestep"]
    assert_close(ours["action"], theirs["action"], "action")
    assert_close(ours.get("observation/proprio", []), theirs.get("proprio", []), "proprio")
    assert [text.decode() for text in ours["task/language_instruction"]] == theirs["language"]
    pictures = {key: marks(ours[f"observation/{key}"]) for key in PICTURES}
    assert {key: own for key, own in pictures.items() if any(own)} == theirs["pictures"]


@pytest.mark.parametrize("name", RECIPES)
def test_a_pipeline_gives_octos_steps(name, data_dir):
    theirs = RECIPES[name]
    has_state = bool(rb.RECIPES[name].state)
    dataset, ours = one_pass(with_everything(rb.Source(data_dir / name, normalization=None), proprio=has_state))
    # Octo expects a copy of Kuka from which the failures were taken beforehand.
    episodes = np.cumsum(np.equal(theirs["timestep"], 0)) - 1
    kept = ~((name == "kuka") & (episodes == FAILED_EPISODE))

    def of_kept(column):
        return np.array(column)[kept].tolist()

    mask = dataset.statistics[name].action.mask
    normalized = [True] * ours["action"].shape[-1] if mask is None else mask.tolist()
    assert normalized == theirs["action_normalization_mask"]
    assert ours["observation/timestep"][:, 0].tolist() == of_kept(theirs["timestep"])
    assert_close(ours["action"][:, 0, 0], of_kept(theirs["action"]), "action")
    if not has_state:
        assert not np.any(theirs.get("proprio", 0))
    elif "proprio" in theirs:
        assert_close(ours["observation/proprio"][:, 0], of_kept(theirs["proprio"]), "proprio")
    assert ours["task/language_instruction"].tolist() == of_kept(theirs["language"])
    assert pictures_in(ours, name) == {key: of_kept(column) for key, column in theirs["pictures"].items()}


@pytest.mark.parametrize("mix", ANSWERS["octo"]["mixes"])
def test_a_mix_has_octos_weights(mix):
    theirs = ANSWERS["octo"]["mixes"][mix]
    assert {source.name: source.weight for source in rb.oxe_mix(mix, "data")} == theirs
    datasets, weights = octo.make_oxe_dataset_kwargs_and_weights(mix, "data")
    assert {dataset["name"]: weight for dataset, weight in zip(datasets, weights, strict=True)} == theirs


@pytest.mark.parametrize("case", OCTO_PIPELINES)
def test_make_single_dataset_gives_octos_samples(case, data_dir):
    theirs = ANSWERS["octo"]["pipelines"][case]
    normalization, trajectory_options = OCTO_PIPELINES[case]
    kwargs = octo.make_oxe_dataset_kwargs(
        PIPELINE_DATASET,
        data_dir,
        tuple(PIPELINE_SIZES),
        load_proprio=True,
        action_proprio_normalization_type=normalization,
    )
    dataset = octo.make_single_dataset(
        {**kwargs, "shuffle": False},
        train=True,
        traj_transform_kwargs=trajectory_options,
        frame_transform_kwargs={"resize_size": PIPELINE_SIZES},
    )

    ours = all_steps(dataset)
    assert ours.keys() == {*theirs["steps"], "sample_id"}
    for key, described in theirs["steps"].items():
        assert_described(ours[key], described, key)
    statistics = flatten(dataset.dataset_statistics)
    assert statistics.keys() == theirs["statistics"].keys()
    for key, values in theirs["statistics"].items():
        assert_close(statistics[key], values, key)
