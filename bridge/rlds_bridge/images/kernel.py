"""The fused augmentation kernel.

Steps are grouped into passes over the uint8 image, within which pixels are floats from 0 to 255 that are
clipped after each step as in dlimp. One pass is a crop and then brightness; another is brightness or
contrast, then saturation and hue. Octo's five steps are two passes, parted where contrast needs the mean.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32

from rlds_bridge.images.simd import RUN, helper, interpolate_run, kernel

CROP, ORIENT, CONTRAST, BRIGHTNESS, SATURATION, HUE = range(6)
"""Step codes. Each step has four parameters, unused ones zero: CROP top, left, bottom, right, as
fractions; ORIENT whether to reverse the rows, to reverse the columns and to transpose, in that order;
the others their one amount.
"""


@kernel
def augment(image: Any, out: Any, steps: Any, parameters: Any) -> None:
    """Apply `steps` to a uint8 image of shape (height, 3 * width). `out` may be `image` itself."""
    pixels = out.reshape(-1)
    length = out.shape[1]
    scratch = np.zeros((3, length + 2 * RUN), f32)
    sums = np.empty(length, np.int32)
    runs = np.zeros((length // 3, 2), np.intp)
    at = 0
    while at < len(steps):
        head = steps[at]
        given = parameters[at]
        in_place = image.ctypes.data == out.ctypes.data
        if head <= ORIENT:
            at += 1
            image = image.copy() if in_place else image
        elif not in_place:
            _copy(image.reshape(-1), pixels)
        gain = f32(1)
        offsets = (f32(0), f32(0), f32(0))
        if head != ORIENT and _is(steps, at, BRIGHTNESS):
            shift = parameters[at, 0] * f32(255)
            offsets = (shift, shift, shift)
            at = at + 1
        elif head == CONTRAST:
            gain = given[0]
            offsets = _contrast_offsets(out, given[0], sums)
            at = at + 1
        if head == ORIENT:
            _orient(image, out, given)
        elif head == CROP:
            _crop(image, out, given, offsets[0], _narrowing(at == len(steps)), scratch, runs)
        elif _is(steps, at, SATURATION) or _is(steps, at, HUE):
            # Neither affects the other, so a pair in either order is one trip through HSV.
            factor = f32(1)
            turns = f32(0)
            first = at
            at += 2 if _is(steps, at + 1, SATURATION + HUE - steps[at]) else 1
            for step in range(first, at):
                factor = parameters[step, 0] if steps[step] == SATURATION else factor
                turns = parameters[step, 0] if steps[step] == HUE else turns
            _scale_and_tint(pixels, gain, offsets, factor, f32(6) * turns, _narrowing(at == len(steps)))
        else:
            _scale(pixels, gain, offsets, _narrowing(at == len(steps)))
        image = out


@helper
def _is(steps: Any, at: int, code: int) -> bool:
    return at < len(steps) and steps[at] == code


@helper
def _narrowing(last: bool) -> tuple[Any, Any]:
    """Between passes, round. At the end, stretch and truncate as `tf.image.convert_image_dtype` does."""
    return (f32(255.5 / 255), f32(0)) if last else (f32(1), f32(0.5))


@helper
def _narrow(value: Any, narrowing: Any) -> Any:
    return np.int32(value * narrowing[0] + narrowing[1])


@helper
def _clip(value: Any, high: Any) -> Any:
    return min(max(value, f32(0)), high)


@helper
def _copy(source: Any, target: Any) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@helper
def _scale(pixels: Any, gain: Any, offsets: Any, narrowing: Any) -> None:
    for x in range(len(pixels) // 3):
        for channel in range(3):
            value = _clip(f32(pixels[3 * x + channel]) * gain + offsets[channel], f32(255))
            pixels[3 * x + channel] = _narrow(value, narrowing)


@helper
def _scale_and_tint(pixels: Any, gain: Any, offsets: Any, factor: Any, sixths: Any, narrowing: Any) -> None:
    for x in range(len(pixels) // 3):
        r = _clip(f32(pixels[3 * x]) * gain + offsets[0], f32(255))
        g = _clip(f32(pixels[3 * x + 1]) * gain + offsets[1], f32(255))
        b = _clip(f32(pixels[3 * x + 2]) * gain + offsets[2], f32(255))
        high = max(r, max(g, b))
        chroma = high - min(r, min(g, b))
        lean = g - b if r == high else (b - r if g == high else r - g)
        sector = sixths if r == high else (sixths + f32(2) if g == high else sixths + f32(4))
        hue = sector + lean / max(chroma, f32(1e-6))
        hue -= f32(6) * np.floor(hue * f32(1 / 6))
        chroma = min(chroma * factor, high)
        pixels[3 * x] = _narrow(high - chroma * _clip(f32(2) - abs(hue - f32(3)), f32(1)), narrowing)
        pixels[3 * x + 1] = _narrow(high - chroma * _clip(abs(hue - f32(2)) - f32(1), f32(1)), narrowing)
        pixels[3 * x + 2] = _narrow(high - chroma * _clip(abs(hue - f32(4)) - f32(1), f32(1)), narrowing)


@helper
def _contrast_offsets(image: Any, factor: Any, sums: Any) -> tuple[Any, Any, Any]:
    """What to add after scaling by `factor`, so that each channel keeps its mean."""
    for i in range(len(sums)):
        sums[i] = 0
    for y in range(len(image)):
        row = image[y]
        for i in range(len(sums)):
            sums[i] += row[i]
    red = green = blue = 0
    for i in range(0, len(sums), 3):
        red = red + sums[i]
        green = green + sums[i + 1]
        blue = blue + sums[i + 2]
    share = (1 - factor) * 3 / image.size
    return f32(red * share), f32(green * share), f32(blue * share)


@helper
def _crop(image: Any, out: Any, box: Any, shift: Any, narrowing: Any, scratch: Any, runs: Any) -> None:
    # A mild zoom reads consecutive pixels for long runs, each of which is one vector operation.
    blend = scratch[0]
    row = scratch[1]
    fractions = scratch[2]
    width = out.shape[1] // 3
    count = 0
    for x in range(width):
        left, fraction = _source(x, width, box[1], box[3])
        fractions[3 * x] = fractions[3 * x + 1] = fractions[3 * x + 2] = fraction
        so_far = 3 * x - runs[count - 1, 0]
        if count == 0 or so_far + 3 > RUN or 3 * left != runs[count - 1, 1] + so_far:
            runs[count, 0] = 3 * x
            runs[count, 1] = 3 * left
            count = count + 1
    for y in range(len(out)):
        top, fraction = _source(y, len(out), box[0], box[2])
        upper = image[top]
        lower = image[min(top + 1, len(out) - 1)]
        target = out[y]
        for i in range(len(upper)):
            blend[i] = f32(upper[i]) * (f32(1) - fraction) + f32(lower[i]) * fraction + shift
        for run in range(count):
            interpolate_run(row, runs[run, 0], blend, runs[run, 1], fractions)
        for i in range(len(target)):
            target[i] = _narrow(_clip(row[i], f32(255)), narrowing)


@helper
def _source(position: int, count: int, start: Any, end: Any) -> tuple[int, Any]:
    """The input position of an output one, whole and fraction, as `tf.image.crop_and_resize` has it."""
    exact = _clip(start * f32(count - 1) + f32(position) * (end - start), f32(count - 1))
    return int(exact), exact - f32(int(exact))


@helper
def _orient(image: Any, out: Any, flags: Any) -> None:
    height = image.shape[0]
    width = image.shape[1] // 3
    reverse_rows = flags[0] > 0
    reverse_columns = flags[1] > 0
    transpose = flags[2] > 0
    for y in range(height):
        for x in range(width):
            down, across = (x, y) if transpose else (y, x)
            down = height - 1 - down if reverse_rows else down
            across = width - 1 - across if reverse_columns else across
            for channel in range(3):
                out[y, 3 * x + channel] = image[down, 3 * across + channel]
