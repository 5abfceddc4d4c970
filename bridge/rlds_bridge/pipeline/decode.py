"""Reading a plan's images and decoding them into the batch's own memory."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import ImageSpec, LeafSpec
from rlds_bridge.core.tree import Tree, leaves, map_leaves
from rlds_bridge.formats.mp4.video import Video
from rlds_bridge.images import augment, kernel
from rlds_bridge.images.resize import resize_depth, resize_into
from rlds_bridge.index.layout import split_frame
from rlds_bridge.pipeline.fetch import Wanted
from rlds_bridge.pipeline.mixture import Mixture
from rlds_bridge.pipeline.samples import Plan
from rlds_bridge.pipeline.threads import Allocator
from rlds_bridge.pipeline.views import View
from rlds_bridge.storage.files import Location

_ANNOUNCED_ANEW = 1024  # samples, after which a cache is told again that an episode is in use


class Canvas:
    """One batch in the making. Threads may paint different samples of it at once."""

    def __init__(self, mixture: Mixture, plan: Plan, allocate: Allocator) -> None:
        self._mixture = mixture
        self._plan = plan
        self._steps = [augment.codes(view.augment) for view in mixture.views]
        template = map_leaves(lambda leaf: leaf, plan.sample)
        for view in mixture.views:
            blank = np.zeros((), view.dtype)
            window = (len(plan), mixture.pipeline.window, *view.shape)
            template["observation"][view.key] = np.broadcast_to(blank, window)
            if mixture.pipeline.goal:
                template["task"][view.key] = np.broadcast_to(blank, (len(plan), *view.shape))
        arrays = iter(allocate([(leaf.shape, leaf.dtype) for _, leaf in leaves(template) if leaf.dtype != object]))
        self.batch = map_leaves(lambda leaf: leaf if leaf.dtype == object else next(arrays), template)
        _copy(plan.sample, self.batch)

    def __len__(self) -> int:
        return len(self._plan)

    def paint(self, rows: range) -> None:
        observation = self.batch["observation"]
        task = self.batch["task"]
        for row in rows:
            dataset = self._plan.sample["sample_id"][row, 0]
            for view, steps in zip(self._mixture.views, self._steps, strict=True):
                targets = list(observation[view.key][row])
                if view.key in task:
                    targets.append(task[view.key][row])
                try:
                    spec, stored = stored_images(self._mixture, self._plan, view, row)
                except DataError as error:
                    spec = None
                    stored = [b""] * len(targets)
                    for slot in range(len(targets)):
                        self._give_up(view, row, slot, error)
                parameters = self._plan.images[view.key]["parameters"][row]
                offsets = self._plan.images[view.key]["offsets"][row].tolist()
                painted = False
                for slot, (data, out) in enumerate(zip(stored, targets, strict=True)):
                    try:
                        if spec is None or not len(data):
                            out.fill(0)
                        elif painted and offsets[slot] == offsets[slot - 1]:
                            out[...] = targets[slot - 1]  # a window before the start, or a goal at this very step
                        elif view.kind == "depth":
                            _paint_depth(spec, data, out, unit_range=self._mixture.like_octo)
                        else:
                            _paint_colour(spec, data, out, steps, parameters, view.bgr[dataset])
                        painted = bool(len(data))
                    except DataError as error:
                        self._give_up(view, row, slot, error)
                        out.fill(0)
                        painted = False

    def _give_up(self, view: View, row: int, slot: int, error: DataError) -> None:
        dataset, episode, step = self._plan.sample["sample_id"][row]
        member = self._mixture.members[dataset]
        where = f"{member.where(member.first_number + episode)}, {view.key} of the sample at step {step}"
        if not member.skip_bad:
            raise DataError(
                f"{where}: {str(error).rstrip('.')}. Mend the episode, or pass skip_bad=True to mask such images."
            )
        warnings.warn(f"{where}: {error}. It is masked as padding.", stacklevel=2)
        if slot < self._mixture.pipeline.window:
            self.batch["observation"]["pad_mask_dict"][view.key][row, slot] = False
        else:
            self.batch["task"]["pad_mask_dict"][view.key][row] = False


def stored_images(mixture: Mixture, plan: Plan, view: View, row: int) -> tuple[LeafSpec | None, list[Any]]:
    """The bytes of one view of one sample, empty for a blank, and how they decode. A video gives pixels."""
    spec, wanted = _locate(mixture, plan, view, row)
    return spec, wanted.read(mixture.pieces) if spec else [b""] * len(wanted.ranges)


class Announcer:
    """Lets the disk or the network start on a plan's images while earlier ones are decoded."""

    def __init__(self, mixture: Mixture) -> None:
        self._mixture = mixture
        self._samples = 0
        self._episodes: set[tuple[int, int]] = set()

    def __call__(self, plan: Plan) -> None:
        self._samples += len(plan)
        if self._samples > _ANNOUNCED_ANEW:
            self._samples = 0
            self._episodes = set()
        by_episode = any("episode" in images for images in plan.images.values())
        for row, (dataset, episode, _) in enumerate(plan.sample["sample_id"].tolist()):
            if (dataset, episode) in self._episodes:
                continue
            if by_episode:
                self._episodes.add((dataset, episode))
            for view in self._mixture.views:
                spec, wanted = _locate(self._mixture, plan, view, row)
                if spec:
                    wanted.announce(self._mixture.pieces)


def _locate(mixture: Mixture, plan: Plan, view: View, row: int) -> tuple[LeafSpec | None, Wanted]:
    dataset = plan.sample["sample_id"][row, 0]
    images = plan.images[view.key]
    member = mixture.members[dataset]
    column = view.columns[dataset]
    offsets = images["offsets"][row].tolist()
    sizes = images["sizes"][row].tolist()
    episode = tuple(images["episode"][row].tolist()) if "episode" in images else None
    spec = column and column[1].in_shard
    source: Location | Video = member.shard_paths[plan.shards[row]]
    if column and column[1].in_video and offsets[0] >= 0:
        video, offsets = split_frame(offsets)
        source = member.videos[video]
        episode = episode and (split_frame([episode[0]])[1][0], episode[1])
    elif column and offsets[0] < 0:
        spec = column[1].in_blobs
        source = member.blob_path
        offsets = [~offset for offset in offsets]
        episode = None
    return spec if any(sizes) else None, Wanted(source, list(zip(offsets, sizes, strict=True)), episode)


def _copy(source: Tree, target: Tree) -> None:
    for key, value in source.items():
        if isinstance(value, dict):
            _copy(value, target[key])
        else:
            target[key][...] = value


def _paint_colour(spec: LeafSpec, data: Any, out: NDArray[np.uint8], steps: Any, parameters: Any, bgr: bool) -> None:
    if not isinstance(data, bytes):
        pixels = np.ascontiguousarray(data)
    else:
        pixels = codecs.decode_image(data, 3) if isinstance(spec, ImageSpec) else codecs.decode(spec, data)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:  # the kernels check no bounds
        raise DataError(f"expected uint8 colour, found {pixels.dtype} {pixels.shape}")
    if bgr:
        pixels = pixels.take([2, 1, 0], axis=2)
    if pixels.shape != out.shape:
        resize_into(pixels, out)
        pixels = out
    if len(steps):
        kernel.augment(pixels.reshape(len(out), -1), out.reshape(len(out), -1), steps, parameters)
    elif pixels is not out:
        out[...] = pixels


def _paint_depth(spec: LeafSpec, data: Any, out: NDArray[np.float32], *, unit_range: bool) -> None:
    is_integer_image = isinstance(spec, ImageSpec) and spec.dtype != "float32"
    if not isinstance(data, bytes):
        depth = data
    elif is_integer_image and not codecs.is_tiff(data):
        depth = codecs.decode_image(data, None, deep=codecs.is_deep(data))
    else:
        depth = codecs.decode(spec, data)
    if is_integer_image and unit_range:
        depth = depth / np.float32(np.iinfo(depth.dtype).max)
    depth = np.atleast_3d(depth)[..., 0].astype(np.float32)
    out[...] = depth if depth.shape == out.shape else resize_depth(depth, out.shape)
