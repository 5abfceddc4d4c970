"""From a `Pipeline`, which only describes, to the `Stream` of its samples."""

import sys
from dataclasses import dataclass

from rlds_bridge.core.text import printable
from rlds_bridge.formats.registry import open_all
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.mixture import Mixture
from rlds_bridge.pipeline.ordering import Ordering
from rlds_bridge.pipeline.ranks import Ranks
from rlds_bridge.pipeline.remote_cache import open_remote_cache
from rlds_bridge.pipeline.samples import SampleBuilder
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.pipeline.transforms import SeededTransforms
from rlds_bridge.recipes.catalogue import resolve_alias


@dataclass(frozen=True, repr=False)
class OpenPipeline:
    """A pipeline whose sources are indexed."""

    stream: Stream
    mixture: Mixture


def open_pipeline(pipeline: Pipeline, ranks: Ranks, *, train: bool) -> OpenPipeline:
    """Index the sources that need it, and put the stages together. Rank 0 prints the mixture."""
    readers = open_all((resolve_alias(source.path), source.skip_bad) for source in pipeline.sources)
    mixture = Mixture(pipeline, readers, train=train)
    if ranks.rank == 0:
        print(printable(str(mixture)), file=sys.stderr)
    stream = Stream(
        Ordering(mixture.order, mixture.weights, pipeline.blocks, shuffled=train, endless=train),
        SampleBuilder(mixture, pipeline, train=train),
        open_remote_cache(readers, mixture.bytes_per_sample, pipeline.blocks, pipeline.disk_cache, ranks.world_size),
        SeededTransforms(pipeline.transforms, pipeline.seed) if pipeline.transforms else None,
    )
    return OpenPipeline(stream, mixture)
