"""The samples stage of a `Pipeline`: Octo's sample, with all but its pixels, for many samples at once."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.tree import Tree, take
from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.image_requests import BLANK, BadImage, ImageRequest, PixelFormat, Samples, blank_refs
from rlds_bridge.pipeline.mixture import Mixture
from rlds_bridge.pipeline.order import IntArray, StepRefs
from rlds_bridge.pipeline.ordering import Ordering
from rlds_bridge.pipeline.sources import IndexedSource
from rlds_bridge.pipeline.views import View
from rlds_bridge.pipeline.windows import Window, action_run, uniform_goals, window_steps


class _Group(NamedTuple):
    """Those of the samples that come from one dataset."""

    dataset: int
    source: IndexedSource
    rows: IntArray
    episodes: IntArray
    """For each of `rows`, its episode's number within the dataset."""


class _Drawn:
    """The steps that some samples are drawn at. Each array has a row for each sample."""

    def __init__(self, mixture: Mixture, numbers: IntArray, step_refs: StepRefs) -> None:
        self._seed = mixture.order.seed
        self.numbers = numbers
        self.dataset = step_refs.dataset
        self.step, self.length, self.episode_id = np.empty((3, len(numbers)), np.int64)
        self.groups = []
        for dataset in np.unique(step_refs.dataset).tolist():
            source = mixture.sources[dataset]
            rows = np.flatnonzero(step_refs.dataset == dataset)
            episodes = source.episodes[step_refs.episode[rows]]
            self.groups.append(_Group(dataset, source, rows, episodes))
            self.length[rows] = source.index.episodes["length"][episodes]
            self.episode_id[rows] = episodes - source.first_id
            kept_step = source.index.steps["kept_step"][source.index.rows(episodes, step_refs.step[rows])]
            self.step[rows] = kept_step.clip(0, self.length[rows] - 1)

    def __len__(self) -> int:
        return len(self.numbers)

    def uniform(self, purpose: str, *axes: ArrayLike) -> NDArray[np.float64]:
        """A draw in [0, 1) for each sample, along the last axis. Changing `purpose` would change a seed's samples."""
        return stateless_random.uniform(self._seed, purpose, *axes, self.numbers)


class SampleBuilder:
    """The `SampleSource` of a mixture. It copies the pipeline's options, since the recipes there may not pickle."""

    def __init__(self, mixture: Mixture, pipeline: Pipeline, *, train: bool) -> None:
        self.mixture = mixture
        self.store = mixture.store
        self.augmentations = {view.output.key: view.augmentations for view in mixture.views}
        self._conventions = pipeline.conventions
        self._window = pipeline.window
        self._horizon = pipeline.horizon
        self._future_actions = pipeline.future_actions
        self._has_language = pipeline.language
        self._has_proprio = pipeline.proprio
        self._goal = pipeline.goal
        self._keep_image_probability = pipeline.goal.keep_image_probability if train and pipeline.goal else None
        self._paraphrase = pipeline.paraphrase if train else None
        self._dropout = pipeline.image_dropout if train else None

    def samples(self, numbers: IntArray, step_refs: StepRefs) -> Samples:
        drawn = _Drawn(self.mixture, numbers, step_refs)
        last_step = drawn.length - 1
        goal_step = last_step
        if self._goal:
            goal_step = uniform_goals(drawn.step, drawn.length, self._goal.max_distance, drawn.uniform("goal"))
        task, shows_goal = self._language(drawn)
        end_step = np.where(shows_goal, goal_step, last_step)
        late_goal = self._conventions.late_goal_masks
        window = window_steps(drawn.step, drawn.length, end_step, self._window, self._horizon, late_goal=late_goal)

        # The window and the goal are gathered side by side, and parted at the end.
        observed_steps = np.column_stack([window.history, goal_step]) if self._goal else window.history
        images = self._images(drawn, observed_steps, shows_goal)
        observed = self._observed(drawn, observed_steps, images)
        observation = take(observed, np.s_[:, : self._window])
        observation["timestep_pad_mask"] = window.history_is_real
        observation["task_completed"] = window.task_completed
        if self._goal:
            at_goal = take(observed, np.s_[:, -1])
            task["pad_mask_dict"].update(at_goal.pop("pad_mask_dict"))
            task.update(at_goal, timestep=end_step.astype(np.int32))
        if self._future_actions is None:
            action, action_mask = self._action_chunks(drawn, window)
        else:
            action, action_mask = self._action_run(drawn, end_step, self._future_actions)
        names = np.array([source.name.encode() for source in self.mixture.sources], object)
        values = {
            "observation": observation,
            "task": task,
            "action": action,
            "action_pad_mask": action_mask,
            "dataset_name": names[drawn.dataset],
            "sample_id": np.column_stack([drawn.dataset, drawn.episode_id, drawn.step]),
        }
        return Samples(numbers, values, images)

    def identity(self, ordering: Ordering) -> dict[str, Any]:
        mixture = self.mixture
        datasets = [
            f"{source.name}: {size} samples, weight {weight:.9g}, content {source.content_digest}"
            for source, size, weight in zip(mixture.sources, mixture.order.sizes, mixture.weights, strict=True)
        ]
        return {"datasets": datasets, **ordering.identity()}

    def on_bad_image(self, batch: Tree, key: str, bad: BadImage) -> None:
        dataset, episode_id, step = batch["sample_id"][bad.row]
        source = self.mixture.sources[dataset]
        where = f"{source.images.where(source.first_id + episode_id)}, {key} of the sample at step {step}"
        fault = f"{where}: {str(bad.error).rstrip('.')}."
        if not source.skip_bad:
            raise DataError(f"{fault} Fix episode {episode_id}, or pass skip_bad=True to mask such images.")
        warnings.warn(f"{fault} It is masked as padding.", stacklevel=2)
        if bad.slot < self._window:
            batch["observation"]["pad_mask_dict"][key][bad.row, bad.slot] = False
        else:
            batch["task"]["pad_mask_dict"][key][bad.row] = False

    def _language(self, drawn: _Drawn) -> tuple[Tree, NDArray[np.bool_]]:
        """The task's instruction with its mask, and which samples show their goal images."""
        shows_goal = np.ones(len(drawn), bool)
        if not self._has_language:
            return {"pad_mask_dict": {}}, shows_goal
        texts = self._paraphrased(drawn, self._instructions(drawn))
        if self._keep_image_probability is not None and self.mixture.views:
            shows_goal = (drawn.uniform("keep goal") < self._keep_image_probability) | (texts == b"")
            texts[shows_goal] = b""
        return {"pad_mask_dict": {"language_instruction": texts != b""}, "language_instruction": texts}, shows_goal

    def _instructions(self, drawn: _Drawn) -> NDArray[np.object_]:
        """One of each sample's instructions, or an empty one."""
        texts = np.full(len(drawn), b"", object)
        draw = drawn.uniform("language")
        for _, source, rows, episodes in drawn.groups:
            if keys := source.index.layout.texts:
                stored = np.column_stack([source.index.texts(key, episodes, drawn.step[rows]) for key in keys])
                is_candidate = (stored != b"") | self._conventions.draw_empty_instructions
                candidates_to_skip = draw[rows] * is_candidate.sum(axis=1)
                chosen = np.argmax(is_candidate.cumsum(axis=1) > candidates_to_skip[:, None], axis=1)
                texts[rows] = stored[np.arange(len(rows)), chosen]
        return texts

    def _paraphrased(self, drawn: _Drawn, texts: NDArray[np.object_]) -> NDArray[np.object_]:
        if self._paraphrase is None:
            return texts
        draw = drawn.uniform("which paraphrase")
        for row in np.flatnonzero(drawn.uniform("paraphrase") < self._paraphrase.probability):
            variants = self._paraphrase.variants.get(texts[row].decode(errors="replace"), ())
            choice = int(draw[row] * (len(variants) + 1))  # 0 is the instruction itself
            if texts[row] and choice:
                texts[row] = variants[choice - 1].encode()
        return texts

    def _observed(self, drawn: _Drawn, steps: IntArray, images: list[ImageRequest]) -> Tree:
        """The observations at these steps, without the images but with their masks."""
        observed: Tree = {"timestep": steps.astype(np.int32)}
        masks = {request.output.key: request.refs["file"] != BLANK for request in images}
        if self._has_proprio:
            observed["proprio"] = np.zeros((*steps.shape, self.mixture.proprio_dim), np.float32)
            masks["proprio"] = np.zeros(steps.shape, bool)
            for _, source, rows, episodes in drawn.groups:
                if source.has_proprio:
                    state = source.vectors("state", episodes, steps[rows])
                    observed["proprio"][rows, :, : state.shape[-1]] = state
                    masks["proprio"][rows] = True
        observed["pad_mask_dict"] = {**masks, "timestep": np.ones(steps.shape, bool)}
        return observed

    def _action_chunks(self, drawn: _Drawn, window: Window) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """A chunk of actions for each observation, and its mask."""
        action = np.zeros((*window.actions.shape, self.mixture.action_dim), np.float32)
        mask = np.zeros(action.shape, bool)
        for _, source, rows, episodes in drawn.groups:
            stores_chunks = len(source.index.layout.vectors["action"].shape) > 1
            values = source.vectors("action", episodes, (window.history if stores_chunks else window.actions)[rows])
            width = values.shape[-1]
            action[rows, ..., :width] = values[:, :, : self._horizon]
            mask[rows, ..., :width] = window.action_is_real[rows, ..., None]
        return action, mask

    def _action_run(self, drawn: _Drawn, goal: IntArray, future: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """OpenVLA's run of actions. Past the goal, normalised dimensions are zero and others, as a gripper's, stay."""
        run = action_run(drawn.step, goal, self._window, future)
        action = np.zeros((*run.steps.shape, self.mixture.action_dim), np.float32)
        mask = np.zeros(action.shape, bool)
        for _, source, rows, episodes in drawn.groups:
            values = source.vectors("action", episodes, run.steps[rows])
            is_relative = source.normalizer.statistics.action.mask
            is_zero = run.is_past_goal[rows, :, None] & (True if is_relative is None else is_relative)
            width = values.shape[-1]
            action[rows, :, :width] = np.where(is_zero, 0, values)
            mask[rows, :, :width] = run.is_real[rows, :, None]
        return action, mask

    def _images(self, drawn: _Drawn, steps: IntArray, shows_goal: NDArray[np.bool_]) -> list[ImageRequest]:
        requests = [_request(drawn, view, steps) for view in self.mixture.views]
        for request in requests:
            request.refs["file"][~shows_goal, self._window :] = BLANK
        self._drop_cameras(drawn, [request for request in requests if request.output.format is PixelFormat.RGB])
        return requests

    def _drop_cameras(self, drawn: _Drawn, requests: list[ImageRequest]) -> None:
        if self._dropout is None or not requests:
            return
        cameras = np.arange(len(requests))[:, None]
        is_present = np.array([request.refs["file"][:, self._window - 1] != BLANK for request in requests])
        # The spared camera is `keep` if this dataset has it, and otherwise any that it has.
        is_preferred = np.array([[view.name == self._dropout.keep] for view in self.mixture.views[: len(requests)]])
        priority = 1 + is_preferred + drawn.uniform("spare", cameras)
        spared = np.argmax(priority * is_present, axis=0)
        is_dropped = (drawn.uniform("dropout", cameras) < self._dropout.probability) & (cameras != spared)
        for request, rows in zip(requests, is_dropped, strict=True):
            request.refs["file"][rows] = BLANK


def _request(drawn: _Drawn, view: View, steps: IntArray) -> ImageRequest:
    """One view's images at these steps. They are blank where a dataset lacks the view."""
    refs = blank_refs(steps.shape)
    extents = np.zeros((len(drawn), 2), np.int64)
    for source, key, rows, episodes in _cameras(drawn, view):
        refs[rows] = source.images.refs(key, episodes, steps[rows])
        extents[rows] = source.images.extents(key, episodes)
    return ImageRequest(view.output, refs, extents, view.augmentations.parameters(view.output.key, drawn.numbers))


def _cameras(drawn: _Drawn, view: View) -> Iterator[tuple[IndexedSource, str, IntArray, IntArray]]:
    """The stored cameras that give a view, each with the rows and episodes that it serves. Later ones win."""
    for dataset, source, rows, episodes in drawn.groups:
        if (key := view.keys[dataset]) is not None:
            yield source, key, rows, episodes
        if (key := view.swapped_keys[dataset]) is not None:
            is_swapped = drawn.uniform("swap")[rows] < 0.5
            yield source, key, rows[is_swapped], episodes[is_swapped]
