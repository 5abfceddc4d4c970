"""Octo's `traj_transform_kwargs` and `frame_transform_kwargs` as arguments of `Pipeline`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.images import augment
from rlds_bridge.octo.specs import call_with
from rlds_bridge.pipeline.camera import Camera
from rlds_bridge.pipeline.config import Filter, Goal, ImageDropout, Paraphrase

_AUGMENTATIONS: dict[str, Callable[..., augment.Augmentation]] = {
    "random_resized_crop": augment.RandomResizedCrop,
    "random_brightness": augment.RandomBrightness,
    "random_contrast": augment.RandomContrast,
    "random_saturation": augment.RandomSaturation,
    "random_hue": augment.RandomHue,
    "random_flip_left_right": augment.RandomFlipLeftRight,
    "random_flip_up_down": augment.RandomFlipUpDown,
    "random_rot90": augment.RandomRot90,
}
_TASK_STRATEGIES = ("delete_task_conditioning", "rephrase_instruction", "delete_and_rephrase")


def trajectory_options(
    goal_relabeling_strategy: str | None = None,
    goal_relabeling_kwargs: Mapping[str, Any] | None = None,
    window_size: int = 1,
    action_horizon: int = 1,
    subsample_length: int | None = None,
    skip_unlabeled: bool = False,
    max_action: float | None = None,
    max_proprio: float | None = None,
    task_augment_strategy: str | None = None,
    task_augment_kwargs: Mapping[str, Any] | None = None,
    max_action_dim: int | None = None,
    max_proprio_dim: int | None = None,
    post_chunk_transforms: Sequence[Any] = (),
    num_parallel_calls: int | None = None,
) -> dict[str, Any]:
    """The keywords of `Pipeline` that `traj_transform_kwargs` stands for."""
    if post_chunk_transforms:
        raise ConfigError(
            "post_chunk_transforms need whole chunked episodes, which are never built here. Apply them to the batch."
        )
    if goal_relabeling_strategy not in (None, "uniform"):
        raise ConfigError(f"goal_relabeling_strategy is 'uniform' or None; found {goal_relabeling_strategy!r}.")
    keep_image = None
    paraphrase = None
    if task_augment_strategy is not None:
        keep_image, paraphrase = call_with(
            _task_options, task_augment_kwargs, "task_augment_kwargs", strategy=task_augment_strategy
        )
    goal = None
    if goal_relabeling_strategy:
        goal = call_with(_goal, goal_relabeling_kwargs, "goal_relabeling_kwargs", keep_image=keep_image)
    return {
        "window": window_size,
        "horizon": action_horizon,
        "goal": goal,
        "paraphrase": paraphrase,
        "subsample_length": subsample_length,
        "filter": Filter(require_language=skip_unlabeled, max_action=max_action, max_proprio=max_proprio),
        "action_dim": max_action_dim,
        "proprio_dim": max_proprio_dim,
    }


def frame_options(
    cameras: Sequence[str],
    depth: Sequence[str],
    image_augment_kwargs: Mapping[str, Any] | None = None,
    resize_size: Any = None,
    depth_resize_size: Any = None,
    image_dropout_prob: float = 0.0,
    image_dropout_keep_key: str | None = None,
    num_parallel_calls: int | None = None,
    reduced_decode: bool = False,
) -> dict[str, Any]:
    """The keywords of `Pipeline` that `frame_transform_kwargs` stands for, given the names of the views.

    `reduced_decode` is not one of Octo's. It is given to each colour `Camera`.
    """

    def size(sizes: Any, view: str) -> Any:
        return sizes.get(view) if hasattr(sizes, "get") else sizes

    def augmentations(view: str) -> list[augment.Augmentation]:
        options = image_augment_kwargs or {}
        if any(key in _AUGMENTATIONS or key == "augment_order" for key in options):
            return _augmentations(options)
        return _augmentations(options[view]) if view in options else []

    keep = image_dropout_keep_key and image_dropout_keep_key.removeprefix("image_")
    return {
        "cameras": [
            Camera(view, size(resize_size, view), augmentations(view), reduced_decode=reduced_decode)
            for view in cameras
        ],
        "depth": [Camera(view, size(depth_resize_size, view)) for view in depth],
        "image_dropout": ImageDropout(image_dropout_prob, keep) if image_dropout_prob else None,
    }


def _goal(keep_image: float | None, max_goal_distance: int | None = None) -> Goal:
    return Goal(max_distance=max_goal_distance, keep_image_probability=keep_image)


def _task_options(
    strategy: str,
    keep_image_prob: float | None = None,
    rephrase_prob: float | None = None,
    paraphrases: Mapping[str, str | Sequence[str]] | None = None,
    paraphrases_repo: str | None = None,
    paraphrases_filename: str | None = None,
) -> tuple[float | None, Paraphrase | None]:
    """How often a sample keeps its goal images, and its paraphrases."""
    if strategy not in _TASK_STRATEGIES:
        raise ConfigError(f"There is no strategy {strategy!r}. {choices(strategy, _TASK_STRATEGIES)}")
    if "delete" in strategy:
        if keep_image_prob is None:
            raise ConfigError(f"{strategy} needs keep_image_prob in task_augment_kwargs.")
    else:
        keep_image_prob = None
    if "rephrase" not in strategy:
        return keep_image_prob, None
    if paraphrases is None or rephrase_prob is None:
        raise ConfigError(
            f"{strategy} needs rephrase_prob and paraphrases={{instruction: [variants]}} in task_augment_kwargs. "
            "The file in paraphrases_repo is a pickle, which is never loaded here: load it and pass the dict."
        )
    # Octo's file joins an instruction's variants with full stops.
    variants = {
        text: [part for part in others.split(".") if part.strip()] if isinstance(others, str) else others
        for text, others in paraphrases.items()
    }
    return keep_image_prob, Paraphrase(variants, rephrase_prob)


def _augmentations(options: Mapping[str, Any]) -> list[augment.Augmentation]:
    """The steps of one view's dict in `image_augment_kwargs`."""
    if "augment_order" not in options:
        raise ConfigError(f"image_augment_kwargs needs 'augment_order'; found {list(options)}.")
    for name in {*options, *options["augment_order"]} - {"augment_order"}:
        if name not in _AUGMENTATIONS:
            raise ConfigError(f"There is no augmentation {name!r}. {choices(name, _AUGMENTATIONS)}")
    steps = []
    for name in options["augment_order"]:
        given = options.get(name, ())
        kind = _AUGMENTATIONS[name]
        try:
            steps.append(call_with(kind, given, name) if hasattr(given, "items") else kind(*given))
        except TypeError as error:
            raise ConfigError(f"{name} takes a list or a dict of its arguments; found {given!r} ({error}).") from None
    return steps
