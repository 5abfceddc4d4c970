"""`verify`: every episode read, decoded and examined."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.language import instruction_key
from rlds_bridge.core.parallel import in_order
from rlds_bridge.core.text import printable
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.reader import DatasetReader, Shard
from rlds_bridge.recipes.catalogue import stored_rate
from rlds_bridge.recipes.infer import inferred_recipe
from rlds_bridge.review.checks import Examined, Flaw, examine


class Finding(NamedTuple):
    """Without an episode it is about the whole dataset, and without a step about the whole episode."""

    kind: str
    split: str | None
    episode: int | None  # within its split
    step: int | None
    text: str

    def __str__(self) -> str:
        place = "all episodes" if self.episode is None else f"{self.split} episode {self.episode}"
        return f"{place}, {'all steps' if self.step is None else f'step {self.step}'}: {self.text} [{self.kind}]"


def verify(folder: DatasetReader) -> Iterator[Finding]:
    yield from (Finding("metadata", None, None, None, problem.text) for problem in folder.problems)
    if instruction_key(flatten(folder.schema.steps)) is None:
        yield Finding("instruction", None, None, None, "the schema has no instruction")
    recipe = None
    rate = stored_rate(folder)
    with contextlib.suppress(ConfigError):  # it has no action to examine
        recipe = inferred_recipe(folder)

    def work(place: tuple[str, Shard, int]) -> Examined:
        _, shard, number = place
        try:
            examined = examine(shard.read(number, folder.schema).episode, recipe, rate)
            if unlisted_records := number + 1 == shard.count and shard.unlisted_records():
                examined.flaws.append(Flaw("metadata", None, unlisted_records))
        except DataError as error:
            return Examined([Flaw("damaged", None, str(error))])
        return examined

    folder.prefetch_stats()
    places = [
        (split, shard, n) for split, shards in folder.splits.items() for shard in shards for n in range(shard.count)
    ]
    results = tqdm(in_order(work, places, usable_cores()), printable(f"Verifying {folder.name}"), len(places), delay=1)
    seen: dict[bytes, str] = {}
    least = np.array(np.inf)
    greatest = np.array(-np.inf)
    names = list[str]()
    for (split, shard, number), examined in zip(places, results, strict=True):
        episode = shard.first + number - folder.spans[split].start
        yield from (Finding(kind, split, episode, step, text) for kind, step, text in examined.flaws)
        if (
            examined.content
            and (first := seen.setdefault(examined.content, own := f"{split} episode {episode}")) != own
        ):
            yield Finding("duplicate", split, episode, None, f"it is the same as {first}")
        if examined.standard:
            action = examined.standard.action.values
            names = [d.name for d in examined.standard.action.dimensions]
            least = np.minimum(least, action.min(axis=0))
            greatest = np.maximum(greatest, action.max(axis=0))
    for at in np.flatnonzero(least == greatest):
        yield Finding("constant", None, None, None, f"action dimension {at} ({names[at]}) is always {least[at]:g}")
