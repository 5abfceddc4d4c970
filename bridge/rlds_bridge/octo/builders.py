"""Octo's three ways to make a dataset. Buffer sizes and thread counts are accepted and have no effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.octo.dataset import OctoDataset, UndecodedDataset
from rlds_bridge.octo.sources import Request, to_request
from rlds_bridge.octo.specs import call_with
from rlds_bridge.octo.transforms import frame_options, trajectory_options
from rlds_bridge.pipeline.config import Blocks, Camera, DiskCache, Pipeline
from rlds_bridge.pipeline.mixture import Mixture
from rlds_bridge.storage.files import PathLike

_Keywords = Mapping[str, Any]


def make_dataset_from_rlds(
    name: str, data_dir: PathLike, *, train: bool, seed: int = 0, **dataset_kwargs: Any
) -> tuple[OctoDataset, dict[str, Any]]:
    """Standardised, normalised episodes with undecoded images, and the dataset's statistics."""
    request = call_with(to_request, dataset_kwargs, "make_dataset_from_rlds", name=name, data_dir=data_dir)
    # Nothing is decoded, so any size will do.
    views = {"cameras": request.cameras, "depth": request.depth}
    options = {kind: [Camera(view, (1, 1)) for view in names] for kind, names in views.items()}
    mixture = _mixture([request], train, seed=seed, **options)
    member = mixture.members[0]
    *stored_chunk, _ = member.index.layout.action_shape
    if stored_chunk:
        mixture.pipeline = replace(mixture.pipeline, horizon=stored_chunk[0])
    statistics = member.statistics.to_dict()
    return UndecodedDataset(mixture, request.shuffle, False, None, True, statistics), statistics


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
    options = _options([request], traj_transform_kwargs, frame_transform_kwargs)
    mixture = _mixture([request], train, seed=seed, **options)
    return OctoDataset(mixture, request.shuffle, False, None, True, mixture.members[0].statistics.to_dict())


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
    requests = [call_with(to_request, keywords, "dataset_kwargs") for keywords in dataset_kwargs_list]
    requests = [
        request._replace(source=replace(request.source, weight=weight))
        for request, weight in zip(requests, weights, strict=True)
    ]
    options = _options(requests, traj_transform_kwargs, frame_transform_kwargs)
    options |= {"blocks": blocks, "disk_cache": disk_cache}
    mixture = _mixture(requests, train, seed=seed, balance_weights=balance_weights, **options)
    statistics = {member.name: member.statistics.to_dict() for member in mixture.members}
    dataset = OctoDataset(mixture, shuffled=True, endless=True, dataset_statistics=statistics)
    return dataset if batch_size is None else dataset.batch(batch_size)


def _options(requests: list[Request], trajectory: _Keywords | None, frame: _Keywords | None) -> dict[str, Any]:
    cameras = list(dict.fromkeys(view for request in requests for view in request.cameras))
    depth = list(dict.fromkeys(view for request in requests for view in request.depth))
    return {
        **call_with(trajectory_options, trajectory, "traj_transform_kwargs"),
        **call_with(frame_options, frame, "frame_transform_kwargs", cameras=cameras, depth=depth),
    }


def _mixture(requests: list[Request], train: bool, **options: Any) -> Mixture:
    pipeline = Pipeline(
        [request.source for request in requests],
        proprio=any(request.proprio for request in requests),
        language=any(request.language for request in requests),
        **options,
    )
    return Mixture(pipeline, train=train, like_octo=True)
