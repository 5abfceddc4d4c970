"""The Triton kernels. Each program makes `BLOCK` consecutive values of one image.

They use only what Triton has had since 2.2. Triton turns an integer argument of 1 into a constant, so no
method is called on one.
"""

import threading
from typing import Any

import triton
import triton.language as tl

BLOCK = 1024
_launching = threading.Lock()  # neither Triton's first compilation nor its interpreter is safe in threads


def launch(kernel: Any, images: int, values: int, *arguments: Any, **constants: int) -> None:
    """Queue a kernel on the current stream, for so many images of so many values each."""
    blocks = -(-values // BLOCK)
    with _launching:
        kernel[(images * blocks,)](*arguments, blocks, BLOCK=BLOCK, **constants)


@triton.jit
def resample(
    source: tl.tensor,
    target: tl.tensor,
    table: tl.tensor,
    starts: tl.tensor,
    weights: tl.tensor,
    lines: tl.tensor,
    length: tl.tensor,
    new_length: tl.tensor,
    depth: tl.tensor,
    blocks: tl.tensor,
    TAPS: tl.constexpr,
    IS_FIRST: tl.constexpr,
    IS_LAST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Filter the middle axis of images of shape (lines, length, depth).

    A row of `table` is an image's offset in the first pass's source, its place in the last pass's target, and
    whether it is BGR. Between passes, images lie side by side as float16.
    """
    image = (tl.program_id(0) // blocks).to(tl.int64)
    at = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    inside = at < lines * new_length * depth
    line = at // (new_length * depth)
    position = at // depth % new_length
    channel = at % depth
    if IS_FIRST:
        source += tl.load(table + 3 * image)
    else:
        source += image * lines * length * depth
    if IS_LAST:
        channel = tl.where(tl.load(table + 3 * image + 2) != 0, 2 - channel, channel)
    first = source + (line * length + tl.load(starts + position)) * depth + channel
    total = tl.full([BLOCK], 0.0, tl.float32)
    for tap in range(TAPS):
        value = tl.load(first + tap * depth, mask=inside, other=0).to(tl.float32)
        total += value * tl.load(weights + position * TAPS + tap)
    if IS_LAST:
        target += tl.load(table + 3 * image + 1) * lines * new_length * depth
        tl.store(target + at, _clip(total + 0.5, 255.0).to(tl.int32).to(tl.uint8), mask=inside)
    else:
        target += image * lines * new_length * depth
        tl.store(target + at, total.to(tl.float16), mask=inside)


@triton.jit
def augment_pass(
    source: tl.tensor,
    target: tl.tensor,
    places: tl.tensor,
    parameters: tl.tensor,
    source_sums: tl.tensor,
    target_sums: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    steps: tl.tensor,
    blocks: tl.tensor,
    CROP: tl.constexpr,
    ORIENT: tl.constexpr,
    CONTRAST: tl.constexpr,
    BRIGHTNESS: tl.constexpr,
    SATURATION: tl.constexpr,
    HUE: tl.constexpr,
    ADDS_UP: tl.constexpr,
    IS_LAST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Apply some steps to the images at `places`. `CROP` to `HUE` each give that step's number, or -1 without it.

    With `ADDS_UP`, each channel's sum goes to `target_sums`, which the next pass's contrast gets as `source_sums`.
    """
    image = (tl.program_id(0) // blocks).to(tl.int64)
    at = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    inside = at < height * width
    pixel = tl.minimum(at, height * width - 1)  # so that no load needs a mask
    start = tl.load(places + image) * height * width * 3
    source += start
    parameters += image * steps * 4

    if CROP >= 0:
        red, green, blue = _crop(source, pixel // width, pixel % width, height, width, parameters + 4 * CROP)
    else:
        if ORIENT >= 0:
            pixel = _orient(pixel // width, pixel % width, height, width, parameters + 4 * ORIENT)
        red = tl.load(source + 3 * pixel).to(tl.float32)
        green = tl.load(source + 3 * pixel + 1).to(tl.float32)
        blue = tl.load(source + 3 * pixel + 2).to(tl.float32)
    if CONTRAST >= 0:
        gain = tl.load(parameters + 4 * CONTRAST)
        share = (1.0 - gain) / (height * width)
        red = _clip(red * gain + tl.load(source_sums + 3 * image).to(tl.float32) * share, 255.0)
        green = _clip(green * gain + tl.load(source_sums + 3 * image + 1).to(tl.float32) * share, 255.0)
        blue = _clip(blue * gain + tl.load(source_sums + 3 * image + 2).to(tl.float32) * share, 255.0)
    if BRIGHTNESS >= 0:
        shift = tl.load(parameters + 4 * BRIGHTNESS) * 255.0
        red = _clip(red + shift, 255.0)
        green = _clip(green + shift, 255.0)
        blue = _clip(blue + shift, 255.0)
    if SATURATION + HUE > -2:  # either of them
        red, green, blue = _tint(red, green, blue, parameters, SATURATION, HUE)

    target += start
    _store(target + 3 * at, red, inside, target_sums + 3 * image, ADDS_UP, IS_LAST)
    _store(target + 3 * at + 1, green, inside, target_sums + 3 * image + 1, ADDS_UP, IS_LAST)
    _store(target + 3 * at + 2, blue, inside, target_sums + 3 * image + 2, ADDS_UP, IS_LAST)


@triton.jit
def _clip(value: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, 0.0), high)


@triton.jit
def _crop(
    image: tl.tensor, y: tl.tensor, x: tl.tensor, height: tl.tensor, width: tl.tensor, box: tl.tensor
) -> tl.tensor:
    """Red, green and blue at these places of the stretched box."""
    top, down = _source_position(y, height, tl.load(box), tl.load(box + 2))
    left, across = _source_position(x, width, tl.load(box + 1), tl.load(box + 3))
    corner = image + 3 * (top * width + left)
    below = tl.where(top < height - 1, 3 * width, 0)
    beside = tl.where(left < width - 1, 3, 0)
    red = _bilinear(corner, below, beside, down, across)
    green = _bilinear(corner + 1, below, beside, down, across)
    blue = _bilinear(corner + 2, below, beside, down, across)
    return red, green, blue


@triton.jit
def _source_position(position: tl.tensor, count: tl.tensor, start: tl.tensor, end: tl.tensor) -> tl.tensor:
    """The input position of an output one, whole and fraction, as `tf.image.crop_and_resize` has it."""
    exact = _clip(start * (count - 1) + position.to(tl.float32) * (end - start), count - 1.0)
    whole = exact.to(tl.int32)
    return whole, exact - whole.to(tl.float32)


@triton.jit
def _bilinear(corner: tl.tensor, below: tl.tensor, beside: tl.tensor, down: tl.tensor, across: tl.tensor) -> tl.tensor:
    left = _between(corner, corner + below, down)
    right = _between(corner + beside, corner + beside + below, down)
    return left + (right - left) * across


@triton.jit
def _between(near: tl.tensor, far: tl.tensor, fraction: tl.tensor) -> tl.tensor:
    value = tl.load(near).to(tl.float32)
    return value + (tl.load(far).to(tl.float32) - value) * fraction


@triton.jit
def _orient(y: tl.tensor, x: tl.tensor, height: tl.tensor, width: tl.tensor, flags: tl.tensor) -> tl.tensor:
    """The pixel that each place shows after flipping and transposing."""
    transposes = tl.load(flags + 2) > 0
    row = tl.where(transposes, x, y)
    column = tl.where(transposes, y, x)
    row = tl.where(tl.load(flags) > 0, height - 1 - row, row)
    column = tl.where(tl.load(flags + 1) > 0, width - 1 - column, column)
    return row * width + column


@triton.jit
def _tint(
    red: tl.tensor,
    green: tl.tensor,
    blue: tl.tensor,
    parameters: tl.tensor,
    SATURATION: tl.constexpr,
    HUE: tl.constexpr,
) -> tl.tensor:
    """Scale the saturation and turn the hue, in one trip through HSV. The hue is in sixths of the circle."""
    high = tl.maximum(red, tl.maximum(green, blue))
    chroma = high - tl.minimum(red, tl.minimum(green, blue))
    lean = tl.where(red == high, green - blue, tl.where(green == high, blue - red, red - green))
    hue = tl.where(red == high, 0.0, tl.where(green == high, 2.0, 4.0)) + lean / tl.maximum(chroma, 1e-6)
    if HUE >= 0:
        hue += 6.0 * tl.load(parameters + 4 * HUE)
    hue = tl.where(hue < 0.0, hue + 6.0, tl.where(hue >= 6.0, hue - 6.0, hue))
    if SATURATION >= 0:
        chroma = tl.minimum(chroma * tl.load(parameters + 4 * SATURATION), high)
    red = high - chroma * _clip(2.0 - tl.abs(hue - 3.0), 1.0)
    green = high - chroma * _clip(tl.abs(hue - 2.0) - 1.0, 1.0)
    blue = high - chroma * _clip(tl.abs(hue - 4.0) - 1.0, 1.0)
    return red, green, blue


@triton.jit
def _store(
    target: tl.tensor,
    value: tl.tensor,
    inside: tl.tensor,
    total: tl.tensor,
    ADDS_UP: tl.constexpr,
    IS_LAST: tl.constexpr,
) -> None:
    """Between passes, round. At the end, stretch and truncate as `tf.image.convert_image_dtype` does."""
    if IS_LAST:  # noqa: SIM108
        level = (value * (255.5 / 255)).to(tl.int32)
    else:
        level = (value + 0.5).to(tl.int32)
    tl.store(target, level.to(tl.uint8), mask=inside)
    if ADDS_UP:  # in integers, so that the order of the additions cannot change the result
        tl.atomic_add(total, tl.sum(tl.where(inside, level, 0), axis=0).to(tl.int64))
