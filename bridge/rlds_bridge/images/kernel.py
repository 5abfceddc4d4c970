"""The fused augmentation kernel.

A row is widened to floats once, goes through every colour step while it sits in the fastest cache, and
is narrowed again. A new pass over the image starts only at a step that needs all of it: contrast (for
the mean), a crop or a turn. Values run from 0 to 255, and are clipped after each step as in dlimp.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32

from rlds_bridge.images.simd import add_weighted, black, helper, kernel, store

CROP, ORIENT, CONTRAST, BRIGHTNESS, SATURATION, HUE = range(6)
"""Step codes. Those up to CONTRAST start a pass. Each step has four parameters, unused ones zero:
CROP top, left, bottom, right, as fractions; ORIENT whether to mirror the rows' order, to mirror the
columns' order, and to transpose, in that order; the others their one amount.
"""


@kernel
def augment(image: Any, out: Any, steps: Any, parameters: Any) -> None:
    """Apply `steps` to a uint8 image of shape (height, 3 * width). `out` may be `image` itself."""
    height, length = out.shape
    row, blend = np.empty(length + 1, f32), np.zeros(length + 4, f32)
    offsets, sums = np.empty(length, f32), np.zeros(length, f32)
    planes = np.empty((3, length // 3), f32)
    lefts, fractions = np.empty(length // 3, np.intp), np.empty(length // 3, f32)
    first = 0
    while first < len(steps):
        stop = first + 1
        while stop < len(steps) and steps[stop] > CONTRAST:
            stop += 1
        head, given = steps[first], parameters[first]
        if head <= ORIENT and image.ctypes.data == out.ctypes.data:
            image = image.copy()
        if head == CROP:
            for x in range(len(lefts)):
                lefts[x], fractions[x] = _source(x, len(lefts), given[1], given[3])
        elif head == CONTRAST:
            if first == 0:
                for y in range(height):
                    _load(image[y], row)
                    _accumulate(row, sums)
            _contrast_offsets(sums, height, given[0], offsets)
        # Between passes, round. At the end, scale and truncate as `tf.image.convert_image_dtype` does.
        gain, bias = (f32(255.5 / 255), f32(0)) if stop == len(steps) else (f32(1), f32(0.5))
        for y in range(height):
            if head == CROP:
                top, fraction = _source(y, height, given[0], given[2])
                _crop(image[top], image[min(top + 1, height - 1)], fraction, lefts, fractions, blend, row)
            elif head == ORIENT:
                _orient(image, y, given, row)
            elif head == CONTRAST:
                _contrast(image[y], given[0], offsets, row)
            else:
                _load(image[y], row)
            _colour(row, planes, steps, parameters, first, stop)
            if stop < len(steps) and steps[stop] == CONTRAST:
                _accumulate(row, sums)
            _save(row, gain, bias, out[y])
        image, first = out, stop


@helper
def _colour(row: Any, planes: Any, steps: Any, parameters: Any, at: int, stop: int) -> None:
    while at < stop:
        if steps[at] == BRIGHTNESS:
            shift = parameters[at, 0] * f32(255)
            for i in range(len(row) - 1):
                row[i] = _clip(row[i] + shift, f32(255))
        if steps[at] < SATURATION:
            at += 1
            continue
        red, green, blue = planes[0], planes[1], planes[2]
        for x in range(len(red)):
            red[x], green[x], blue[x] = row[3 * x], row[3 * x + 1], row[3 * x + 2]
        while at < stop and steps[at] >= SATURATION:
            if steps[at] == SATURATION:
                _saturate(red, green, blue, parameters[at, 0])
            else:
                _turn_hue(red, green, blue, parameters[at, 0])
            at += 1
        for x in range(len(red)):
            row[3 * x], row[3 * x + 1], row[3 * x + 2] = red[x], green[x], blue[x]


@helper
def _saturate(red: Any, green: Any, blue: Any, factor: Any) -> None:
    # At constant hue and value, each channel keeps its share of the distance to the largest.
    for x in range(len(red)):
        r, g, b = red[x], green[x], blue[x]
        high = max(r, max(g, b))
        scale = min(factor, high / max(high - min(r, min(g, b)), f32(1e-6)))
        red[x], green[x], blue[x] = (high - (high - r) * scale, high - (high - g) * scale, high - (high - b) * scale)


@helper
def _turn_hue(red: Any, green: Any, blue: Any, turns: Any) -> None:
    # Hue is kept multiplied by chroma, so the circle is 6 * chroma long and nothing is divided.
    sixths = f32(6) * (turns - np.floor(turns))
    for x in range(len(red)):
        r, g, b = red[x], green[x], blue[x]
        high, low = max(r, max(g, b)), min(r, min(g, b))
        chroma = high - low
        hue = g - b if r == high else (f32(2) * chroma + b - r if g == high else f32(4) * chroma + r - g)
        hue += sixths * chroma
        circle = f32(6) * chroma
        hue += circle if hue < 0 else (-circle if hue >= circle else f32(0))
        red[x] = low + _clip(abs(hue - f32(3) * chroma) - chroma, chroma)
        green[x] = low + _clip(f32(2) * chroma - abs(hue - f32(2) * chroma), chroma)
        blue[x] = low + _clip(f32(2) * chroma - abs(hue - f32(4) * chroma), chroma)


@helper
def _source(position: int, count: int, start: Any, end: Any) -> tuple[int, Any]:
    """The input position of an output one, whole and fraction, as `tf.image.crop_and_resize` has it."""
    exact = _clip(start * f32(count - 1) + f32(position) * (end - start), f32(count - 1))
    return int(exact), exact - f32(int(exact))


@helper
def _crop(upper: Any, lower: Any, fraction: Any, lefts: Any, fractions: Any, blend: Any, row: Any) -> None:
    for i in range(len(upper)):
        blend[i] = f32(upper[i]) * (f32(1) - fraction) + f32(lower[i]) * fraction
    for x in range(len(lefts)):
        left = add_weighted(black(), blend, 3 * lefts[x], f32(1) - fractions[x])
        store(row, 3 * x, add_weighted(left, blend, 3 * lefts[x] + 3, fractions[x]))


@helper
def _orient(image: Any, y: int, flags: Any, row: Any) -> None:
    height, width = image.shape[0], image.shape[1] // 3
    for x in range(width):
        down, across = (x, y) if flags[2] else (y, x)
        down = height - 1 - down if flags[0] else down
        across = width - 1 - across if flags[1] else across
        for channel in range(3):
            row[3 * x + channel] = image[down, 3 * across + channel]


@helper
def _contrast_offsets(sums: Any, height: int, factor: Any, offsets: Any) -> None:
    """What to add after scaling so that each channel keeps its mean. Leaves `sums` at zero."""
    for channel in range(3):
        total = 0.0
        for i in range(channel, len(sums), 3):
            total += sums[i]
        for i in range(channel, len(sums), 3):
            offsets[i], sums[i] = total * 3 / (height * len(sums)) * (1 - factor), 0


@helper
def _contrast(pixels: Any, factor: Any, offsets: Any, row: Any) -> None:
    for i in range(len(pixels)):
        row[i] = _clip(f32(pixels[i]) * factor + offsets[i], f32(255))


@helper
def _accumulate(row: Any, sums: Any) -> None:
    for i in range(len(sums)):
        sums[i] += row[i]


@helper
def _load(pixels: Any, row: Any) -> None:
    for i in range(len(pixels)):
        row[i] = pixels[i]


@helper
def _save(row: Any, gain: Any, bias: Any, pixels: Any) -> None:
    for i in range(len(pixels)):
        pixels[i] = np.int32(row[i] * gain + bias)


@helper
def _clip(value: Any, high: Any) -> Any:
    return min(max(value, f32(0)), high)
