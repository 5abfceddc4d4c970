"""Octo's three ways to make a dataset. Buffer sizes and thread counts are accepted and have no effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.index.statistics import to_octo_dict
from rlds_bridge.octo.dataset import OctoDataset
from rlds_bridge.octo.sources import DatasetRequest, to_request
from rlds_bridge.octo.specs import call_with
from rlds_bridge.octo.transforms import frame_options, trajectory_options
from rlds_bridge.octo.undecoded import UndecodedStream
from rlds_bridge.pipeline.camera import Camera
from rlds_bridge.pipeline.config import Blocks, Conventions, DiskCache, Pipeline
from rlds_bridge.pipeline.opening import open_pipeline
from rlds_bridge.pipeline.ranks import detect_ranks
from rlds_bridge.storage.files import PathLike

_Keywords = Mapping[str, Any]
_OCTO = Conventions(
    keep_closing_steps=True,
    late_goal_masks=True,
    unit_depth=True,
    float32_statistics=True,
    balance_by_all_splits=True,
    draw_empty_instructions=True,
    pad_unknown_views=True,
    use_rejected_episodes=True,
)


def make_dataset_from_rlds(
    name: str, data_dir: PathLike, *, train: bool, seed: int = 0, **dataset_kwargs: Any
) -> tuple[OctoDataset, dict[str, Any]]:
    """One pass over a dataset's standardised, normalised episodes with undecoded images, and its statistics."""
    request = call_with(to_request, dataset_kwargs, "make_dataset_from_rlds", name=name, data_dir=data_dir)
    cameras = [Camera(view, (1, 1)) for view in request.cameras]  # nothing is decoded, so any size will do
    depth = [Camera(view, (1, 1)) for view in request.depth]
    dataset = _episodes(request, train, seed=seed, cameras=cameras, depth=depth)
    stream = UndecodedStream(**vars(dataset.stream), dataset=dataset.mixture.sources[0])
    return replace(dataset, stream=stream), dataset.dataset_statistics


def make_single_dataset(
    dataset_kwargs: _Keywords,
    *,
    train: bool,
    traj_transform_kwargs: _Keywords | None = None,
    frame_transform_kwargs: _Keywords | None = None,
    seed: int = 0,
) -> OctoDataset:
    """One pass over a dataset's episodes, each with all transforms applied."""
    request = call_with(to_request, dataset_kwargs, "dataset_kwargs")
    return _episodes(request, train, seed=seed, **_options([request], traj_transform_kwargs, frame_transform_kwargs))


def make_interleaved_dataset(
    dataset_kwargs_list: Sequence[_Keywords],
    sample_weights: Sequence[float] | None = None,
    *,
    train: bool,
    shuffle_buffer_size: int | None = None,
    traj_transform_kwargs: _Keywords | None = None,
    frame_transform_kwargs: _Keywords | None = None,
    batch_size: int | None = None,
    balance_weights: bool = False,
    traj_transform_threads: int | None = None,
    traj_read_threads: int | None = None,
    seed: int = 0,
    blocks: Blocks | None = None,
    disk_cache: DiskCache | None = None,
) -> OctoDataset:
    """An endless, globally shuffled mixture of samples, or of batches of them."""
    count = len(dataset_kwargs_list)
    if not count:
        raise ConfigError("dataset_kwargs_list is empty.")
    weights = [1.0] * count if sample_weights is None or not len(sample_weights) else sample_weights
    if len(weights) != count:
        raise ConfigError(f"Expected {count} sample_weights, one per dataset; found {len(weights)}.")
    requests = []
    for keywords, weight in zip(dataset_kwargs_list, weights, strict=True):
        request = call_with(to_request, keywords, "dataset_kwargs")
        requests.append(request._replace(source=replace(request.source, weight=weight)))
    options = _options(requests, traj_transform_kwargs, frame_transform_kwargs)
    dataset = _open(
        requests, train, seed=seed, balance_weights=balance_weights, blocks=blocks, disk_cache=disk_cache, **options
    )
    dataset = dataset.shuffle().repeat()
    return dataset if batch_size is None else dataset.batch(batch_size)


def _options(requests: list[DatasetRequest], trajectory: _Keywords | None, frame: _Keywords | None) -> dict[str, Any]:
    """The keywords of `Pipeline` that the two transform dicts stand for."""
    cameras = list(dict.fromkeys(view for request in requests for view in request.cameras))
    depth = list(dict.fromkeys(view for request in requests for view in request.depth))
    return {
        **call_with(trajectory_options, trajectory, "traj_transform_kwargs"),
        **call_with(frame_options, frame, "frame_transform_kwargs", cameras=cameras, depth=depth),
    }


def _episodes(request: DatasetRequest, train: bool, **options: Any) -> OctoDataset:
    dataset = _open([request], train, **options).reordered(shuffled=request.shuffle, endless=False, whole_episodes=True)
    (statistics,) = dataset.dataset_statistics.values()
    return replace(dataset, dataset_statistics=statistics)


def _open(requests: list[DatasetRequest], train: bool, **options: Any) -> OctoDataset:
    pipeline = Pipeline(
        [request.source for request in requests],
        proprio=any(request.proprio for request in requests),
        language=any(request.language for request in requests),
        conventions=_OCTO,
        **options,
    )
    opened = open_pipeline(pipeline, detect_ranks(), train=train)
    statistics = {source.name: to_octo_dict(source.normalizer.statistics) for source in opened.mixture.sources}
    return OctoDataset(opened.stream, opened.mixture, statistics)
