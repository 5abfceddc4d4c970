"""Everything about some samples but their pixels, computed for all of them at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.tree import Tree, take
from rlds_bridge.images import augment
from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.mixture import Mixture
from rlds_bridge.pipeline.order import IntArray, Positions
from rlds_bridge.pipeline.sources import Member
from rlds_bridge.pipeline.windows import action_window, chunk, uniform_goals


@dataclass(frozen=True)
class Plan:
    sample: Tree
    """The batch without its images. Text is object arrays of bytes."""
    images: Tree
    """By view: `offsets` and `sizes` of the window's images, then the goal's; the kernel's `parameters`.

    A size of 0 is a blank. An offset `~n` is byte n of the index's blobs.
    """
    shards: IntArray

    def __len__(self) -> int:
        return len(self.shards)

    def __getitem__(self, rows: slice) -> "Plan":
        return Plan(take(self.sample, rows), take(self.images, rows), self.shards[rows])


def plan(mixture: Mixture, numbers: IntArray, positions: Positions, by_episode: bool = False) -> Plan:
    """With `by_episode`, each view also has the range of all its `episode`'s images."""
    return _Planner(mixture, numbers, positions, by_episode).plan()


class _Planner:
    def __init__(self, mixture: Mixture, numbers: IntArray, positions: Positions, by_episode: bool) -> None:
        self._mixture = mixture
        self._pipeline = mixture.pipeline
        self._numbers = numbers
        self._dataset, self._episode, self._step = positions
        self._groups = [(int(d), np.flatnonzero(self._dataset == d)) for d in np.unique(self._dataset)]
        self._count = len(numbers)
        self._by_episode = by_episode
        self._length, self._first_row, self._first_blob, self._id, self._shard = np.empty((5, self._count), np.int64)
        for _, member, rows in self._members():
            episode = self._episode[rows]
            self._length[rows] = member.lengths[episode]
            self._first_row[rows] = member.first_rows[episode]
            self._first_blob[rows] = member.first_blobs[episode]
            self._shard[rows] = member.shard_of(episode)
            self._id[rows] = member.numbers[episode] - member.first_number
            self._step[rows] = self._gather(member, "kept", rows, self._step).clip(0, self._length[rows] - 1)

    def plan(self) -> Plan:
        pipeline = self._pipeline
        mixture = self._mixture
        last = self._length - 1
        task: Tree = {"pad_mask_dict": {}}
        goal = last
        shows_goal = np.ones(self._count, bool)
        if pipeline.goal:
            goal = uniform_goals(self._step, self._length, pipeline.goal.max_distance, self._draw("goal"))
        if pipeline.language:
            text = self._instructions()
            keep = pipeline.goal.keep_image_probability if pipeline.goal else None
            if mixture.train and keep is not None and mixture.views:
                shows_goal = (self._draw("keep goal") < keep) | (text == b"")
                text[shows_goal] = b""
            task["language_instruction"] = text
            task["pad_mask_dict"]["language_instruction"] = text != b""
        deadline = np.where(shows_goal, goal, last)
        chunks = chunk(
            self._step, self._length, deadline, pipeline.window, pipeline.horizon, like_octo=mixture.like_octo
        )

        # The window and the goal are gathered side by side, and parted at the end.
        seen = np.column_stack([chunks.history, goal]) if pipeline.goal else chunks.history
        images = self._images(seen, shows_goal)
        observed: Tree = {"timestep": seen.astype(np.int32)}
        masks = {key: image["sizes"] > 0 for key, image in images.items()}
        if pipeline.proprio:
            observed["proprio"], masks["proprio"] = self._proprio(seen)
        observed["pad_mask_dict"] = {**masks, "timestep": np.ones(seen.shape, bool)}
        observation = take(observed, np.s_[:, : pipeline.window])
        observation.update(timestep_pad_mask=chunks.history_is_real, task_completed=chunks.completed)
        if pipeline.goal:
            at_goal = take(observed, np.s_[:, -1])
            task["pad_mask_dict"].update(at_goal.pop("pad_mask_dict"))
            task.update(at_goal, timestep=deadline.astype(np.int32))
        if pipeline.future_actions is None:
            action, has_dimension = self._actions(chunks.history, chunks.actions)
            action_mask = chunks.action_is_real[..., None] & has_dimension[:, None, None]
        else:
            action, action_mask = self._action_window(deadline, pipeline.future_actions)
        sample = {
            "observation": observation,
            "task": task,
            "action": action,
            "action_pad_mask": action_mask,
            "dataset_name": np.array([member.name.encode() for member in mixture.members], object)[self._dataset],
            "sample_id": np.column_stack([self._dataset, self._id, self._step]),
        }
        return Plan(sample, images, self._shard)

    def _members(self) -> Iterator[tuple[int, Member, IntArray]]:
        return ((dataset, self._mixture.members[dataset], rows) for dataset, rows in self._groups)

    def _draw(self, purpose: str, *axes: Any) -> NDArray[np.float64]:
        return stateless_random.uniform(self._pipeline.seed, purpose, *axes, self._numbers)

    def _gather(self, member: Member, column: str, rows: IntArray, steps: IntArray) -> NDArray[Any]:
        first = self._first_row[rows].reshape(-1, *[1] * (steps.ndim - 1))
        return member.index.steps[column][first + steps[rows]]

    def _instructions(self) -> NDArray[np.object_]:
        texts = np.full(self._count, b"", object)
        draw = self._draw("language")
        for _, member, rows in self._members():
            if keys := len(member.index.layout.language):
                # Octo may draw an empty instruction where there is another.
                usable = (self._gather(member, "sizes", rows, self._step)[:, :keys] > 0) | self._mixture.like_octo
                counts = usable.cumsum(axis=1)
                chosen = np.arange(len(rows)), (counts > draw[rows, None] * counts[:, -1:]).argmax(axis=1)
                starts = self._first_blob[rows] + ~self._gather(member, "offsets", rows, self._step)[chosen]
                ends = starts + self._gather(member, "sizes", rows, self._step)[chosen]
                for row, start, end in zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True):
                    texts[row] = member.index.blobs[start:end].tobytes()
        if self._mixture.train and (paraphrase := self._pipeline.paraphrase):
            which = self._draw("which paraphrase")
            for row in np.flatnonzero(self._draw("paraphrase") < paraphrase.probability):
                variants = paraphrase.variants.get(texts[row].decode(errors="replace"), ())
                if texts[row] and (at := int(which[row] * (len(variants) + 1))):
                    texts[row] = variants[at - 1].encode()
        return texts

    def _actions(self, history: IntArray, chunks: IntArray) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        action = np.zeros((*chunks.shape, self._mixture.action_dim), np.float32)
        has_dimension = np.zeros((self._count, self._mixture.action_dim), bool)
        for _, member, rows in self._members():
            *stored_chunk, width = member.index.layout.action_shape
            values = member.normalized(
                "action", self._gather(member, "action", rows, history if stored_chunk else chunks)
            )
            action[rows, ..., :width] = values[:, :, : chunks.shape[2]]
            has_dimension[rows, :width] = True
        return action, has_dimension

    def _action_window(self, goal: IntArray, future: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Past the goal, dimensions that are normalised are zero, and the others, such as a gripper's, stay."""
        steps, is_real, past_goal = action_window(self._step, goal, self._pipeline.window, future)
        action, has_dimension = self._actions(steps, steps[..., None])
        relative = has_dimension.copy()
        for _, member, rows in self._members():
            if (mask := member.statistics.action.mask) is not None:
                relative[rows, : len(mask)] = mask
        action[past_goal[..., None, None] & relative[:, None, None]] = 0
        return action[:, :, 0], is_real[..., None] & has_dimension[:, None]

    def _proprio(self, steps: IntArray) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        proprio = np.zeros((*steps.shape, self._mixture.proprio_dim), np.float32)
        present = np.zeros(steps.shape, bool)
        for _, member, rows in self._members():
            if member.has_proprio:
                values = member.normalized("state", self._gather(member, "state", rows, steps))
                proprio[rows, :, : values.shape[-1]] = values
                present[rows] = True
        return proprio, present

    def _images(self, steps: IntArray, shows_goal: NDArray[np.bool_]) -> Tree:
        views = self._mixture.views
        count = steps.shape[1]
        if self._by_episode:
            steps = np.column_stack([steps, np.zeros_like(self._length), self._length - 1])
        offsets, sizes = np.zeros((2, len(views), *steps.shape), np.int64)
        for dataset, member, rows in self._members():
            stored = self._gather(member, "offsets", rows, steps), self._gather(member, "sizes", rows, steps)
            for at, view in enumerate(views):
                if column := view.columns[dataset]:
                    offsets[at, rows], sizes[at, rows] = (ranges[..., column[0]] for ranges in stored)
                if (partner := view.partners[dataset]) is not None:
                    swapped = self._draw("swap")[rows] < 0.5
                    offsets[at, rows[swapped]], sizes[at, rows[swapped]] = (r[swapped, :, partner] for r in stored)
        (offsets, bounds) = np.split(offsets, [count], axis=2)
        (sizes, last_sizes) = np.split(sizes, [count], axis=2)
        offsets -= np.where(offsets < 0, self._first_blob[:, None], 0)
        sizes[:, ~shows_goal, self._pipeline.window :] = 0
        if self._mixture.train and self._pipeline.cameras:
            self._drop_cameras(sizes[: len(self._pipeline.cameras)])
        images = {}
        for at, view in enumerate(views):
            draw = self._draw(view.key, np.arange(4 * len(view.augment)).reshape(-1, 4, 1))
            parameters = augment.parameters(view.augment, draw)
            images[view.key] = {"offsets": offsets[at], "sizes": sizes[at], "parameters": parameters}
            if self._by_episode:
                start = bounds[at].min(axis=1)
                stop = (bounds[at] + last_sizes[at]).max(axis=1)
                images[view.key]["episode"] = np.column_stack([start, stop - start])
        return images

    def _drop_cameras(self, sizes: IntArray) -> None:
        if not (dropout := self._pipeline.image_dropout):
            return
        cameras = np.arange(len(sizes))[:, None]
        present = sizes[:, :, self._pipeline.window - 1] > 0
        # The spared camera is `keep` if this dataset has it, and otherwise any that it has.
        preferred = np.array([[camera.name == dropout.keep] for camera in self._pipeline.cameras])
        spared = np.argmax((1 + preferred + self._draw("spare", cameras)) * present, axis=0)
        sizes[(self._draw("dropout", cameras) < dropout.probability) & (cameras != spared)] = 0
