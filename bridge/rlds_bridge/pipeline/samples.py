"""The samples stage of a `Pipeline`: Octo's sample, with all but its pixels, for many samples at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.text import warn
from rlds_bridge.core.tree import Tree, take
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.drawn import Drawn
from rlds_bridge.pipeline.extras import Extras
from rlds_bridge.pipeline.image_requests import BLANK, BadImage, ImageRequest, Samples
from rlds_bridge.pipeline.mixture import Mixture
from rlds_bridge.pipeline.offsets import ActionForm
from rlds_bridge.pipeline.order import IntArray, StepRefs
from rlds_bridge.pipeline.ordering import Ordering
from rlds_bridge.pipeline.sample_images import ImageChooser
from rlds_bridge.pipeline.sources import IndexedSource
from rlds_bridge.pipeline.windows import Window, uniform_goals, window_steps


class SampleBuilder:
    """The `SampleSource` of a mixture. It copies the pipeline's options, since the recipes there may not pickle."""

    def __init__(self, mixture: Mixture, pipeline: Pipeline, *, train: bool) -> None:
        self.mixture = mixture
        self.store = mixture.store
        self.augmentations = {view.output.key: view.augmentations for view in mixture.views}
        self._conventions = pipeline.conventions
        self._offsets = pipeline.offsets
        self._window = pipeline.observations
        self._extras = Extras(pipeline, mixture.sources)
        self._has_language = pipeline.language
        self._has_proprio = pipeline.proprio
        self._goal = pipeline.goal
        self._keep_image_probability = pipeline.goal.keep_image_probability if train and pipeline.goal else None
        self._paraphrase = pipeline.paraphrase if train else None
        dropout = pipeline.image_dropout if train else None
        own_slot = int(np.abs(self._offsets.observations).argmin())
        self._images = ImageChooser(mixture.views, self._window, own_slot, dropout)

    def samples(self, numbers: IntArray, step_refs: StepRefs) -> Samples:
        drawn = Drawn(self.mixture, numbers, step_refs)
        last_step = drawn.length - 1
        goal_step = last_step
        if self._goal:
            goal_step = uniform_goals(drawn.step, drawn.length, self._goal.max_distance, drawn.uniform("goal"))
        task, shows_goal = self._language(drawn)
        end_step = np.where(shows_goal, goal_step, last_step)
        window = window_steps(drawn, end_step, self._offsets, late_goal=self._conventions.late_goal_masks)

        # The window and the goal are gathered side by side, and parted at the end.
        observed_steps = np.column_stack([window.steps, goal_step]) if self._goal else window.steps
        images = self._images.requests(drawn, observed_steps, shows_goal)
        observed = self._observed(drawn, observed_steps, images)
        observation = take(observed, np.s_[:, : self._window])
        observation["timestep_pad_mask"] = window.is_real
        observation["task_completed"] = window.task_completed
        if self._goal:
            at_goal = take(observed, np.s_[:, -1])
            task["pad_mask_dict"].update(at_goal.pop("pad_mask_dict"))
            task.update(at_goal, timestep=end_step.astype(np.int32))
        action, action_mask = self._actions(drawn, window, end_step)
        names = np.array([source.name.encode() for source in self.mixture.sources], object)
        values = {
            "observation": observation,
            "task": task,
            "action": action,
            "action_pad_mask": action_mask,
            "dataset_name": names[drawn.dataset],
            "sample_id": np.column_stack([drawn.dataset, drawn.episode_id, drawn.step]),
            **self._extras.gather(drawn),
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
        warn(f"{fault} It is masked as padding.", stacklevel=2)
        if bad.slot < self._window:
            batch["observation"]["pad_mask_dict"][key][bad.row, bad.slot] = False
        else:
            batch["task"]["pad_mask_dict"][key][bad.row] = False

    def _language(self, drawn: Drawn) -> tuple[Tree, NDArray[np.bool_]]:
        """The task's instruction with its mask, and which samples show their goal images."""
        shows_goal = np.ones(len(drawn), bool)
        if not self._has_language:
            return {"pad_mask_dict": {}}, shows_goal
        texts = self._paraphrased(drawn, self._instructions(drawn))
        if self._keep_image_probability is not None and self.mixture.views:
            shows_goal = (drawn.uniform("keep goal") < self._keep_image_probability) | (texts == b"")
            texts[shows_goal] = b""
        return {"pad_mask_dict": {"language_instruction": texts != b""}, "language_instruction": texts}, shows_goal

    def _instructions(self, drawn: Drawn) -> NDArray[np.object_]:
        """One of each sample's instructions, or an empty one."""
        texts = np.full(len(drawn), b"", object)
        draw = drawn.uniform("language")
        for _, source, rows, episodes in drawn.groups:
            if keys := source.index.layout.instructions:
                stored = np.column_stack([source.index.texts(key, episodes, drawn.step[rows]) for key in keys])
                is_candidate = (stored != b"") | self._conventions.draw_empty_instructions
                candidates_to_skip = draw[rows] * is_candidate.sum(axis=1)
                chosen = np.argmax(is_candidate.cumsum(axis=1) > candidates_to_skip[:, None], axis=1)
                texts[rows] = stored[np.arange(len(rows)), chosen]
            for row, episode in zip(rows.tolist(), episodes.tolist(), strict=True) if source.instructions else ():
                if (given := source.instructions.get(episode)) is not None:
                    texts[row] = given[int(draw[row] * len(given))] if given else b""
        return texts

    def _paraphrased(self, drawn: Drawn, texts: NDArray[np.object_]) -> NDArray[np.object_]:
        if self._paraphrase is None:
            return texts
        draw = drawn.uniform("which paraphrase")
        for row in np.flatnonzero(drawn.uniform("paraphrase") < self._paraphrase.probability):
            variants = self._paraphrase.variants.get(texts[row].decode(errors="replace"), ())
            choice = int(draw[row] * (len(variants) + 1))  # 0 is the instruction itself
            if texts[row] and choice:
                texts[row] = variants[choice - 1].encode()
        return texts

    def _observed(self, drawn: Drawn, steps: IntArray, images: list[ImageRequest]) -> Tree:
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

    def _actions(self, drawn: Drawn, window: Window, goal: IntArray) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """The actions and their mask."""
        _, offsets, form = self._offsets
        starts = window.steps if form is ActionForm.CHUNK_PER_OBSERVATION else drawn.step
        last = goal if form is ActionForm.OPENVLA else drawn.length - 1
        action = np.zeros((*window.action_is_real.shape, self.mixture.action_dim), np.float32)
        mask = np.zeros(action.shape, bool)
        for _, source, rows, episodes in drawn.groups:
            chunks = source.actions.chunks(episodes, starts[rows], offsets, last[rows])
            values = source.normalizer.normalize("action", chunks)[..., : len(offsets), :]
            is_real = window.action_is_real[rows, ..., None]
            if form is ActionForm.OPENVLA:
                values = np.where(~is_real & (offsets > 0)[:, None] & _stops_at_goal(source), 0, values)
            width = values.shape[-1]
            action[rows, ..., :width] = values
            mask[rows, ..., :width] = is_real
        return action, mask


def _stops_at_goal(source: IndexedSource) -> NDArray[np.bool_]:
    """The dimensions that OpenVLA's form makes zero past the goal. Absolute ones hold, as do those not normalised."""
    is_normalized = source.normalizer.statistics.action.mask
    return ~source.actions.is_absolute & (True if is_normalized is None else is_normalized)
