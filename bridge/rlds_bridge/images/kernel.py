"""The fused augmentation kernel.

Steps are grouped into passes over the uint8 image, within which pixels are floats from 0 to 255 that are
clipped after each step as in dlimp. One pass is a crop and then brightness; another is brightness or
contrast, then saturation and hue. Octo's five steps are two passes, parted where contrast needs the mean.
"""

from typing import TypeAlias

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from rlds_bridge.images.compiling import Floats, Indices, Pixels, helper, kernel
from rlds_bridge.images.simd import RUN, interpolate_run

CROP, ORIENT, CONTRAST, BRIGHTNESS, SATURATION, HUE = range(6)
"""Step codes. Each step has four parameters, unused ones zero: CROP top, left, bottom, right, as
fractions; ORIENT whether to reverse the rows, to reverse the columns and to transpose, in that order;
the others their one amount.
"""

_Offsets: TypeAlias = tuple[f32, f32, f32]
"""What to add to red, green and blue."""
_Rounding: TypeAlias = tuple[f32, f32]
"""What to multiply a float by and then to add, before it is truncated to uint8."""


@kernel
def augment(image: Pixels, out: Pixels, steps: NDArray[np.int64], parameters: Floats) -> None:
    """Apply `steps`, with a row of `parameters` each, to an image of shape (height, 3 * width).

    `out` has the same shape, and may be `image` itself.
    """
    pixels = out.reshape(-1)
    length = out.shape[1]
    scratch = np.zeros((3, length + 2 * RUN), f32)
    sums = np.empty(length, np.int32)
    runs = np.zeros((length // 3, 2), np.intp)
    at = 0
    while at < len(steps):  # one pass each time round
        first_step = steps[at]
        first_parameters = parameters[at]
        in_place = image.ctypes.data == out.ctypes.data
        moves_pixels = first_step in (CROP, ORIENT)
        if moves_pixels:
            at += 1
            if in_place:
                image = image.copy()
        elif not in_place:
            _copy(image.reshape(-1), pixels)

        # Brightness and contrast are a gain and an offset, which the pass applies along the way.
        gain = f32(1)
        offsets = (f32(0), f32(0), f32(0))
        if first_step != ORIENT and _step_is(steps, at, BRIGHTNESS):
            shift = parameters[at, 0] * f32(255)
            offsets = (shift, shift, shift)
            at += 1
        elif first_step == CONTRAST:
            gain = first_parameters[0]
            offsets = _contrast_offsets(out, gain, sums)
            at += 1

        if first_step == ORIENT:
            _orient(image, out, first_parameters)
        elif first_step == CROP:
            _crop(image, out, first_parameters, offsets[0], _rounding(at == len(steps)), scratch, runs)
        elif _step_is(steps, at, SATURATION) or _step_is(steps, at, HUE):
            saturation, turns, at = _saturation_and_hue(steps, parameters, at)
            _scale_and_tint(pixels, gain, offsets, saturation, f32(6) * turns, _rounding(at == len(steps)))
        else:
            _scale(pixels, gain, offsets, _rounding(at == len(steps)))
        image = out


@helper
def _step_is(steps: NDArray[np.int64], at: int, code: int) -> bool:
    return at < len(steps) and steps[at] == code


@helper
def _saturation_and_hue(steps: NDArray[np.int64], parameters: Floats, at: int) -> tuple[f32, f32, int]:
    """The saturation's factor and the hue's turn from step `at` on, and the step after them.

    Neither affects the other, so a pair in either order is one trip through HSV.
    """
    if steps[at] == SATURATION:
        if _step_is(steps, at + 1, HUE):
            return parameters[at, 0], parameters[at + 1, 0], at + 2
        return parameters[at, 0], f32(0), at + 1
    if _step_is(steps, at + 1, SATURATION):
        return parameters[at + 1, 0], parameters[at, 0], at + 2
    return f32(1), parameters[at, 0], at + 1


@helper
def _rounding(last: bool) -> _Rounding:
    """Between passes, round. At the end, stretch and truncate as `tf.image.convert_image_dtype` does."""
    return (f32(255.5 / 255), f32(0)) if last else (f32(1), f32(0.5))


@helper
def _to_level(value: f32, rounding: _Rounding) -> np.int32:
    return np.int32(value * rounding[0] + rounding[1])


@helper
def _clip(value: f32, high: f32) -> f32:
    return min(max(value, f32(0)), high)


@helper
def _copy(source: Pixels, target: Pixels) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@helper
def _scale(pixels: Pixels, gain: f32, offsets: _Offsets, rounding: _Rounding) -> None:
    for x in range(len(pixels) // 3):
        for channel in range(3):
            value = _clip(f32(pixels[3 * x + channel]) * gain + offsets[channel], f32(255))
            pixels[3 * x + channel] = _to_level(value, rounding)


@helper
def _scale_and_tint(
    pixels: Pixels, gain: f32, offsets: _Offsets, saturation: f32, sixths: f32, rounding: _Rounding
) -> None:
    """`_scale`, and then scale the saturation and turn the hue by so many sixths of the circle."""
    for x in range(len(pixels) // 3):
        r = _clip(f32(pixels[3 * x]) * gain + offsets[0], f32(255))
        g = _clip(f32(pixels[3 * x + 1]) * gain + offsets[1], f32(255))
        b = _clip(f32(pixels[3 * x + 2]) * gain + offsets[2], f32(255))
        high = max(r, max(g, b))
        chroma = high - min(r, min(g, b))
        # Conditional expressions, not branches, so that the loop is vectorised.
        lean = g - b if r == high else (b - r if g == high else r - g)
        sector = sixths if r == high else (sixths + f32(2) if g == high else sixths + f32(4))
        hue = sector + lean / max(chroma, f32(1e-6))
        hue -= f32(6) * np.floor(hue * f32(1 / 6))
        chroma = min(chroma * saturation, high)
        pixels[3 * x] = _to_level(high - chroma * _clip(f32(2) - abs(hue - f32(3)), f32(1)), rounding)
        pixels[3 * x + 1] = _to_level(high - chroma * _clip(abs(hue - f32(2)) - f32(1), f32(1)), rounding)
        pixels[3 * x + 2] = _to_level(high - chroma * _clip(abs(hue - f32(4)) - f32(1), f32(1)), rounding)


@helper
def _contrast_offsets(image: Pixels, factor: f32, sums: NDArray[np.int32]) -> _Offsets:
    """What to add after scaling by `factor`, so that each channel keeps its mean."""
    for i in range(len(sums)):
        sums[i] = 0
    for y in range(len(image)):
        row = image[y]
        for i in range(len(sums)):
            sums[i] += row[i]
    red = green = blue = 0
    for i in range(0, len(sums), 3):
        red += sums[i]
        green += sums[i + 1]
        blue += sums[i + 2]
    share = (1 - factor) * 3 / image.size
    return f32(red * share), f32(green * share), f32(blue * share)


@helper
def _crop(
    image: Pixels, out: Pixels, box: Floats, shift: f32, rounding: _Rounding, scratch: Floats, runs: Indices
) -> None:
    """Stretch `box` of the image over `out`, bilinearly, and add `shift`."""
    blend = scratch[0]
    row = scratch[1]
    fractions = scratch[2]
    width = out.shape[1] // 3
    # A mild zoom reads consecutive pixels for long runs, each of which is one vector operation.
    # A row of `runs` is where one starts in the output, and where in the input.
    count = 0
    for x in range(width):
        left, fraction = _source_position(x, width, box[1], box[3])
        fractions[3 * x] = fractions[3 * x + 1] = fractions[3 * x + 2] = fraction
        so_far = 3 * x - runs[count - 1, 0]
        if count == 0 or so_far + 3 > RUN or 3 * left != runs[count - 1, 1] + so_far:
            runs[count, 0] = 3 * x
            runs[count, 1] = 3 * left
            count += 1
    for y in range(len(out)):
        top, fraction = _source_position(y, len(out), box[0], box[2])
        upper = image[top]
        lower = image[min(top + 1, len(out) - 1)]
        target = out[y]
        for i in range(len(upper)):
            blend[i] = f32(upper[i]) * (f32(1) - fraction) + f32(lower[i]) * fraction + shift
        for run in range(count):
            interpolate_run(row, runs[run, 0], blend, runs[run, 1], fractions)
        for i in range(len(target)):
            target[i] = _to_level(_clip(row[i], f32(255)), rounding)


@helper
def _source_position(position: int, count: int, start: f32, end: f32) -> tuple[int, f32]:
    """The input position of an output one, whole and fraction, as `tf.image.crop_and_resize` has it."""
    exact = _clip(start * f32(count - 1) + f32(position) * (end - start), f32(count - 1))
    return int(exact), exact - f32(int(exact))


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
