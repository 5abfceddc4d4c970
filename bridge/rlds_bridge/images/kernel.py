"""The fused augmentation kernel.

Steps are grouped into passes over the uint8 image, within which pixels keep their fractions and are clipped after
each step as in dlimp. One pass is a crop and then brightness; another is brightness or contrast, then saturation
and hue. Octo's five steps are two passes, parted where contrast needs the mean.
"""

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.images.colour import contrast_offsets, recolour
from rlds_bridge.images.compiling import Floats, Pixels, helper, kernel
from rlds_bridge.images.crop import crop

CROP, ORIENT, CONTRAST, BRIGHTNESS, SATURATION, HUE = range(6)
"""Step codes. Each step has four parameters, unused ones zero: CROP top, left, bottom, right, as
fractions; ORIENT whether to reverse the rows, to reverse the columns and to transpose, in that order;
the others their one amount.
"""


@kernel
def augment(image: Pixels, out: Pixels, steps: NDArray[np.int64], parameters: Floats) -> None:
    """Apply `steps`, with a row of `parameters` each, to an image of shape (height, 3 * width).

    `out` has the same shape, and may be `image` itself.
    """
    at = 0
    while at < len(steps):  # one pass each time round
        first_step = steps[at]
        first_parameters = parameters[at]
        if first_step in (CROP, ORIENT):
            at += 1
            if image.ctypes.data == out.ctypes.data:
                image = image.copy()

        # Brightness and contrast are a gain and an offset, which the pass applies along the way.
        gain = 1.0
        offsets = (0.0, 0.0, 0.0)
        if first_step != ORIENT and _step_is(steps, at, BRIGHTNESS):
            shift = parameters[at, 0] * 255.0
            offsets = (shift, shift, shift)
            at += 1
        elif first_step == CONTRAST:
            gain = np.float64(first_parameters[0])
            offsets = contrast_offsets(image, gain)
            at += 1

        if first_step == ORIENT:
            _orient(image, out, first_parameters)
        elif first_step == CROP:
            scale, offset = _rounding(at == len(steps))
            crop(image, out, first_parameters, scale, offsets[0] * scale + offset)
        else:
            saturation, turns, at = _saturation_and_hue(steps, parameters, at)
            recolour(image, out, gain, offsets, saturation, turns, _rounding(at == len(steps)))
        image = out


@helper
def _step_is(steps: NDArray[np.int64], at: int, code: int) -> bool:
    return at < len(steps) and steps[at] == code


@helper
def _saturation_and_hue(steps: NDArray[np.int64], parameters: Floats, at: int) -> tuple[float, float, int]:
    """The saturation's factor and the hue's turn from step `at` on, if there are any, and the step after them.

    Neither affects the other, so a pair in either order is one trip through HSV.
    """
    saturation = 1.0
    turns = 0.0
    first = at
    while at < min(first + 2, len(steps)) and (at == first or steps[at] != steps[first]):
        if steps[at] == SATURATION:
            saturation = parameters[at, 0]
        elif steps[at] == HUE:
            turns = parameters[at, 0]
        else:
            break
        at += 1
    return saturation, turns, at


@helper
def _rounding(last: bool) -> tuple[float, float]:
    """What a pass multiplies its results by and then adds, before it truncates them to uint8.

    Between passes, round. At the end, stretch and truncate as `tf.image.convert_image_dtype` does.
    """
    return (255.5 / 255, 0.0) if last else (1.0, 0.5)


@helper
def _orient(image: Pixels, out: Pixels, flags: Floats) -> None:
    height = image.shape[0]
    width = image.shape[1] // 3
    reverse_rows = flags[0] > 0
    reverse_columns = flags[1] > 0
    transpose = flags[2] > 0
    for y in range(height):
        for x in range(width):
            source_y = x if transpose else y
            source_x = y if transpose else x
            if reverse_rows:
                source_y = height - 1 - source_y
            if reverse_columns:
                source_x = width - 1 - source_x
            for channel in range(3):
                out[y, 3 * x + channel] = image[source_y, 3 * source_x + channel]
