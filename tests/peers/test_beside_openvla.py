"""`variant="openvla"` beside the saved answers of OpenVLA's own loader."""

import pytest

import rlds_bridge as rb

from .comparing import ANSWERS, answered, assert_close, assert_described, one_pass, pictures_in, with_everything
from .layouts import ALIASES
from .questions import OPENVLA_FUTURE_ACTIONS, OPENVLA_NORMALIZATIONS, OPENVLA_WINDOW, PIPELINE_DATASET, PIPELINE_SIZES

RECIPES = answered("openvla")
pytestmark = pytest.mark.filterwarnings("ignore:.*does not vary")


def exterior_views_sorted(pictures):
    """DROID's two exterior cameras change places at random, so only the pair can be compared."""
    pairs = list(zip(pictures["image_primary"], pictures["image_secondary"], strict=True))
    return {**pictures, "image_primary": list(map(min, pairs)), "image_secondary": list(map(max, pairs))}


@pytest.mark.parametrize("name", RECIPES)
def test_a_pipeline_gives_openvlas_steps(name, data_dir):
    theirs = RECIPES[name]
    source = rb.Source(data_dir / name, variant="openvla", normalization="bounds_q99")
    dataset, ours = one_pass(with_everything(source))

    assert ours["observation/timestep"][:, 0].tolist() == theirs["timestep"]
    assert_close(ours["action"][:, 0, 0], theirs["action"], "action")
    assert_close(ours["observation/proprio"][:, 0], theirs["proprio"], "proprio")
    assert ours["task/language_instruction"].tolist() == theirs["language"]
    # Normalised values are blind to a wrong scale, offset or constant. The bounds are not.
    for kind, bounds in theirs["bounds"].items():
        statistics = getattr(dataset.statistics[name], kind)
        assert_close([statistics.p01, statistics.p99], bounds, f"bounds of {kind}")
    pictures = pictures_in(ours, name)
    if ALIASES.get(name, name) == "droid":
        assert len({mark // 1000 for mark in pictures["image_primary"]}) == 2
        assert exterior_views_sorted(pictures) == exterior_views_sorted(theirs["pictures"])
    else:
        assert pictures == theirs["pictures"]


@pytest.mark.parametrize("mix", ANSWERS["openvla"]["mixes"])
def test_a_mix_has_openvlas_weights(mix):
    ours = {source.name: source.weight for source in rb.oxe_mix(mix, "data", variant="openvla")}
    assert ours == ANSWERS["openvla"]["mixes"][mix]


@pytest.mark.parametrize("normalization", OPENVLA_NORMALIZATIONS)
def test_windows_and_future_actions_are_openvlas(normalization, data_dir):
    theirs = dict(ANSWERS["openvla"]["pipelines"][normalization])
    pipeline = rb.Pipeline(
        [
            rb.Source(
                data_dir / PIPELINE_DATASET, variant="openvla", normalization=OPENVLA_NORMALIZATIONS[normalization]
            )
        ],
        cameras=[rb.Camera(view, size) for view, size in PIPELINE_SIZES.items()],
        proprio=True,
        window=OPENVLA_WINDOW,
        future_actions=OPENVLA_FUTURE_ACTIONS,
    )
    _, ours = one_pass(pipeline)

    theirs["observation/timestep_pad_mask"] = theirs.pop("observation/pad_mask")
    del theirs["absolute_action_mask"]  # a setting of its loader, repeated in every sample
    for key, described in theirs.items():
        assert_described(ours[key], described, key)
