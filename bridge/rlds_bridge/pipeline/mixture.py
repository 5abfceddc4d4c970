"""The sources of a pipeline, opened: indexed, checked against each other and weighted."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.image_requests import ImageStore
from rlds_bridge.pipeline.locating import StoredStep
from rlds_bridge.pipeline.offsets import ActionForm
from rlds_bridge.pipeline.order import Order
from rlds_bridge.pipeline.precheck import check_before_indexing, common_width
from rlds_bridge.pipeline.source_plan import plan_sources
from rlds_bridge.pipeline.sources import IndexedSource
from rlds_bridge.pipeline.views import resolve_views


class Mixture:
    """The datasets of a pipeline with their weights, and the shapes that their samples share."""

    def __init__(self, pipeline: Pipeline, readers: Sequence[DatasetReader], *, train: bool) -> None:
        plans = plan_sources(pipeline, readers, train=train)
        check_before_indexing(pipeline, plans, train=train)
        self.store = ImageStore()
        self.sources = [IndexedSource(plan, pipeline, self.store) for plan in plans]
        self.views = resolve_views(pipeline, self.sources, train=train)
        actions = {source.name: source.index.layout.vectors["action"].shape for source in self.sources}
        states = {s.name: s.index.layout.vectors["state"].shape for s in self.sources if s.has_proprio}
        self.action_dim = common_width("action", pipeline.action_dim, actions)
        self.proprio_dim = common_width("proprio", pipeline.proprio_dim, states) if pipeline.proprio else 0
        _check_stored_chunks(pipeline, actions)
        self.weights = _weights(pipeline, self.sources, train)
        """Each dataset's share of an endless stream."""
        lengths = [s.kept if weight else s.kept[:0] for s, weight in zip(self.sources, self.weights, strict=True)]
        self.order = Order(lengths, pipeline.seed, pipeline.subsample_length if train else None)

    def bytes_per_sample(self) -> float:
        """About how many bytes are fetched for each sample, when episodes are fetched whole."""
        total = 0.0
        for dataset, source in enumerate(self.sources):
            keys = {key for view in self.views for key in view.keys_read(dataset)}
            steps_per_sample = source.index.episodes["length"][source.episodes].sum() / max(
                1, self.order.sizes[dataset]
            )
            total += self.weights[dataset] * steps_per_sample * sum(map(source.images.bytes_per_step, keys))
        return total

    def locate(self, sample_id: ArrayLike) -> StoredStep:
        """Where the own step of the sample with this `sample_id` is stored."""
        numbers = np.asarray(sample_id.tolist() if hasattr(sample_id, "tolist") else sample_id)  # it may be on a GPU
        if numbers.shape != (3,) or numbers.dtype.kind not in "iu":
            raise ConfigError(f"Expected one sample's id, such as batch['sample_id'][0]; found {sample_id!r:.80}.")
        dataset, episode_id, step = numbers.tolist()
        if 0 <= dataset < len(self.sources):
            source = self.sources[dataset]
            number = source.first_id + episode_id
            if number in source.episodes and 0 <= step < source.index.episodes["length"][number]:
                return source.locator.locate(number, step, source.index.episodes["checksum"][number])
        raise ConfigError(f"This dataset has no sample {numbers.tolist()}. Ask the dataset that the sample came from.")

    def __str__(self) -> str:
        lines = []
        for source, weight in zip(self.sources, self.weights, strict=True):
            size = f"{len(source.episodes)} episodes, {source.kept.sum()} steps"
            line = f"{weight:7.2%}  {source.name} {source.split}: {size}"
            if source.dropped:
                line += "; without " + ", ".join(f"{count} {reason}" for reason, count in source.dropped.items())
            lines.append(line)
            if pairs := source.actions.pairs():
                lines.append(f"{'':9}relative actions: {', '.join(pairs.values())}")
            if source.bgr:
                keys = ", ".join(sorted(source.bgr))
                lines.append(f"{'':9}swapping red and blue in {keys}, stored as BGR; Source(bgr=False) leaves them")
        return "\n".join(lines)


def _check_stored_chunks(pipeline: Pipeline, action_shapes: dict[str, tuple[int, ...]]) -> None:
    for name, shape in action_shapes.items():
        if len(shape) > 1 and shape[0] < pipeline.horizon:
            raise ConfigError(
                f"{name} stores chunks of {shape[0]} actions, fewer than the horizon of {pipeline.horizon}."
            )
        if len(shape) > 1 and pipeline.offsets.form is not ActionForm.CHUNK_PER_OBSERVATION:
            raise ConfigError(f"{name} stores chunks of actions, so it takes horizon= and no other form of them.")


def _weights(pipeline: Pipeline, sources: Sequence[IndexedSource], train: bool) -> NDArray[np.float64]:
    given = np.array([source.weight for source in pipeline.sources], np.float64)
    steps = np.array([source.kept.sum() for source in sources])
    weights = given * (steps > 0)
    empty = [
        f"{source.name} has no episode left in {source.split!r} (dropped: {source.dropped or 'none'})."
        for source, weight in zip(sources, given, strict=True)
        if weight and not len(source.episodes)
    ]
    if empty:
        message = f"{' '.join(empty)} Choose another split or filter, or leave the source out."
        if train or not weights.any():
            raise ConfigError(message)
        warn(message, stacklevel=2)  # a small set has no last 5%, which need not stop validation
    if pipeline.conventions.balance_by_all_splits:
        steps = np.array([source.normalizer.statistics.num_transitions for source in sources])
    if pipeline.balance_weights:
        weights *= steps
    return weights / weights.sum()
