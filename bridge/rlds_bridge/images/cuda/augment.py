"""The built-in augmentations on a GPU: any order of steps as a few passes over a batch of images."""

import functools

import torch

from rlds_bridge.images import kernel as cpu
from rlds_bridge.images.cuda import kernels

_NAMES = {
    cpu.CROP: "CROP",
    cpu.ORIENT: "ORIENT",
    cpu.CONTRAST: "CONTRAST",
    cpu.BRIGHTNESS: "BRIGHTNESS",
    cpu.SATURATION: "SATURATION",
    cpu.HUE: "HUE",
}
_MAY_FOLLOW = {
    cpu.BRIGHTNESS: {cpu.CROP, cpu.ORIENT, cpu.CONTRAST},
    cpu.SATURATION: {cpu.CROP, cpu.ORIENT, cpu.CONTRAST, cpu.BRIGHTNESS, cpu.HUE},
    cpu.HUE: {cpu.CROP, cpu.ORIENT, cpu.CONTRAST, cpu.BRIGHTNESS, cpu.SATURATION},
}
"""By step, those that may come before it in one pass. Any other step needs the whole image, and starts a pass."""


def augment(
    images: torch.Tensor, places: torch.Tensor, codes: tuple[int, ...], parameters: torch.Tensor
) -> torch.Tensor:
    """Apply the steps of `images.kernel` to some of a batch's images. The others must be black, and stay so.

    Args:
        images: Contiguous uint8 of shape (images, height, width, 3).
        places: The int64 numbers of the images to change.
        codes: The code of each step.
        parameters: Contiguous float32 of shape (places, steps, 4).
    """
    _, height, width, _ = images.shape
    passes = plan_passes(codes)
    sums = images.new_zeros((len(passes) + 1, len(places), 3), dtype=torch.int64).unbind()
    for number, constants in enumerate(passes):
        result = torch.zeros_like(images)
        arguments = (images, result, places, parameters, sums[number], sums[number + 1], height, width, len(codes))
        kernels.launch(kernels.augment_pass, len(places), height * width, *arguments, **constants)
        images = result
    return images


@functools.cache
def plan_passes(codes: tuple[int, ...]) -> list[dict[str, int]]:
    """The constants of `kernels.augment_pass` for each pass. Octo's five steps are two passes."""
    passes: list[dict[int, int]] = []  # from a step's code to its number
    if codes[:1] == (cpu.CONTRAST,):
        passes.append({})  # only to add the pixels up
    for number, code in enumerate(codes):
        if not passes or code not in _MAY_FOLLOW or not passes[-1].keys() <= _MAY_FOLLOW[code]:
            passes.append({})
        passes[-1][code] = number
    planned = []
    for at, steps in enumerate(passes):
        is_last = at == len(passes) - 1
        constants = {name: steps.get(code, -1) for code, name in _NAMES.items()}
        planned.append(constants | {"ADDS_UP": not is_last and cpu.CONTRAST in passes[at + 1], "IS_LAST": is_last})
    return planned
