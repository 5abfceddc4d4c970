"""The statistics that a LeRobot dataset states of all its episodes together."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.lerobot.metadata import Description, json_lines
from rlds_bridge.formats.lerobot.statistics import NAMES, POOLED, PooledStatistics
from rlds_bridge.storage.files import read_json

STATISTICS_NAME = "meta/stats.json"
_EPISODE_STATISTICS_NAME = "meta/episodes_stats.jsonl"
_Statistics: TypeAlias = dict[str, NDArray[Any]]


def read_dataset_statistics(description: Description) -> dict[str, _Statistics]:
    """By feature, its statistics, with depth in millimetres. Those of v2.1 are pooled from each episode's."""
    root = description.root
    is_pooled = description.version == "v2.1" and (root / _EPISODE_STATISTICS_NAME).exists()
    path = root / (_EPISODE_STATISTICS_NAME if is_pooled else STATISTICS_NAME)
    try:
        if is_pooled:
            episodes = [line["stats"] for line in json_lines(path)]
            statistics = {name: _pooled([episode[name] for episode in episodes]) for name in episodes[0]}
        else:
            stated = read_json(path)
            statistics = {name: {key: np.atleast_1d(value) for key, value in stated[name].items()} for name in stated}
    except DataError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DataError(f"{path} does not hold statistics by feature ({error!r}). Restore it.") from None
    for name, feature in description.features.items():
        if feature.depth_unit == "m" and name in statistics:
            own = statistics[name]
            statistics[name] = {key: value if key == "count" else value * 1000 for key, value in own.items()}
    return statistics


def _pooled(episodes: Sequence[Mapping[str, Any]]) -> _Statistics:
    pooled = PooledStatistics()
    for episode in episodes:
        pooled.add(np.array([episode[name] for name in NAMES[:POOLED]], np.float64), episode["count"][0])
    count = sum(episode["count"][0] for episode in episodes)
    return {**dict(zip(NAMES, pooled.table(), strict=False)), "count": np.array([count])}
