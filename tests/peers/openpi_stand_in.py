"""openpi's `DataConfig` for tests that run without openpi, made from its saved answers."""

from types import SimpleNamespace

from .comparing import ANSWERS


def data_config(config):
    """What the port reads of openpi's `DataConfig`, with the values that the real one has, and no model transforms."""
    said = ANSWERS["openpi"]["configs"][config]["data_config"]
    inputs = type(said["inputs"], (SimpleNamespace,), {})()
    if said["adapt_to_pi"] is not None:
        inputs.adapt_to_pi = said["adapt_to_pi"]
    if said["model_type"] is not None:
        inputs.model_type = SimpleNamespace(name=said["model_type"])
    deltas = [type("DeltaActions", (SimpleNamespace,), {})(mask=mask) for mask in said["delta_masks"]]
    saved = ANSWERS["openpi"]["configs"][config]["norm_stats.json"]["norm_stats"]
    return SimpleNamespace(
        norm_stats={key: SimpleNamespace(**statistics) for key, statistics in saved.items()},
        use_quantile_norm=said["use_quantile_norm"],
        prompt_from_task=said["prompt_from_task"],
        action_space=said["action_space"] and SimpleNamespace(name=said["action_space"]),
        data_transforms=SimpleNamespace(inputs=[inputs, *deltas]),
        model_transforms=SimpleNamespace(inputs=[]),
    )
