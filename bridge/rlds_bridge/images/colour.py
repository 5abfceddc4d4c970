"""The colour pass: a gain and an offset, then saturation and hue. For the numbers, see `fixed_point.py`.

The image goes through in chunks, each split into three planes of levels that stay in the processor's first cache.
Of every 32 pixels, a plane has the even ones and then the odd ones, which is the cheapest way to widen bytes.
"""

from typing import TypeAlias

import numpy as np

from rlds_bridge.images.compiling import Pixels, helper
from rlds_bridge.images.fixed_point import LEVEL_BITS, ONE, clip, to_fraction, to_level
from rlds_bridge.images.simd import (
    Value,
    concatenate,
    interleave,
    maximum,
    minimum,
    multiply_high,
    saturate,
    subtract_to_zero,
    where,
)
from rlds_bridge.images.tracing import Array, Block, Variable, blocks, loop, traced, when

Offsets: TypeAlias = tuple[float, float, float]
"""The grey levels to add to red, green and blue."""

_CHUNK = 1024  # pixels
_LANES = 32
_TINT_LANES = 16  # more would not fit in AVX2's registers
_SUM_LANES = 48  # whole pixels
_SUM_CHUNK = 256 * _SUM_LANES  # bytes, so that no lane's sum passes 16 bits
_GREATEST_SATURATION = 32_767.0  # which turns the least chroma that a level can hold into the full range


@helper
def recolour(
    image: Pixels,
    out: Pixels,
    gain: float,
    offsets: Offsets,
    saturation: float,
    turns: float,
    rounding: tuple[float, float],
) -> None:
    """Write `image * gain + offsets`, clipped, with its saturation scaled and its hue turned. `out` may be `image`.

    `rounding` is what to multiply each result by, which is about 1, and then to add before it is truncated.
    """
    ramps = (_ramp(gain, offsets[0]), _ramp(gain, offsets[1]), _ramp(gain, offsets[2]))

    # A third of a turn only swaps the channels, and a turn backwards is a turn forwards with green and blue swapped.
    # That leaves at most a sixth of a turn forwards.
    thirds = np.floor(3 * turns + 0.5)
    sixths = 6 * turns - 2 * thirds
    sources = (0, 1, 2) if sixths >= 0 else (0, 2, 1)
    swaps = int(thirds) % 3
    targets = (swaps, (sources[1] + swaps) % 3, (sources[2] + swaps) % 3)
    turn = to_fraction(abs(sixths))
    factor = int(clip(saturation, 0.0, _GREATEST_SATURATION) * ONE + 0.5)
    safe_chroma = to_fraction(1 / saturation)

    planes = np.zeros((3, _CHUNK), np.uint16)
    size = image.size // 3
    half = to_fraction(rounding[0] / 2)  # a fraction cannot reach 1, so levels are halved on the way out
    half_offset = to_level(rounding[1] / 2)
    for start in range(0, size, _CHUNK):
        count = min(_CHUNK, size - start)
        _split(image, start, count, ramps, planes)
        if saturation != 1 or turns != 0:
            _tint(planes, count, sources, targets, turn, factor, safe_chroma)
        _merge(planes, half, half_offset, out, start, count)


@helper
def contrast_offsets(image: Pixels, gain: float) -> Offsets:
    """What to add after scaling by `gain`, so that each channel keeps its mean."""
    sums = np.empty(_SUM_LANES, np.uint16)
    red = green = blue = 0
    for start in range(0, image.size, _SUM_CHUNK):
        _sum_lanes(image, start, min(_SUM_CHUNK, image.size - start), sums)
        for lane in range(0, _SUM_LANES, 3):
            red += sums[lane]
            green += sums[lane + 1]
            blue += sums[lane + 2]
    share = (1 - gain) * 3 / image.size
    return red * share, green * share, blue * share


@traced
def _sum_lanes(image: Array, start: Value, count: Value, sums: Array) -> None:
    totals = {at: Variable(start.like(0).astype(np.uint16).repeat(16)) for at in range(0, _SUM_LANES, 16)}
    for block in blocks(count, _SUM_LANES):
        pixels = image.after(start).load(block)
        for at, total in totals.items():
            total.set(total.get() + pixels[at : at + 16])
    for at, total in totals.items():
        sums.store(Block(start.like(at), 16), total.get())


@helper
def _ramp(gain: float, offset: float) -> tuple[int, int, int, int, int]:
    """`clip(byte * gain + offset)` in a form that cannot overflow, as the input is clipped instead of the result.

    The result is the level `base` up to the input `start`, and rises from there over `span`. Those two have 8 bits
    after the point. The gain is twice the whole number `boost` times the fraction `slope`.
    """
    if gain > 255:  # at most one byte is on the ramp, so a less steep one through the same point gives the same
        byte = np.ceil(-offset / gain)
        offset = clip(byte * gain + offset, 0.0, 255.0) - 255 * byte
        gain = 255.0
    base = clip(offset, 0.0, 255.0)
    start = clip(-offset / gain, 0.0, 255.0)
    span = clip((255 - base) / gain, 0.0, 255.0)
    boost = 1
    while gain >= 2 * boost:
        boost *= 2
    slope = to_fraction(gain / (2 * boost))
    return int(start * 256 + 0.5), int(span * 256), boost, slope, to_level(base)


@traced
def _split(image: Array, first: Value, count: Value, ramps: tuple[tuple[Value, ...], ...], planes: Array) -> None:
    """Fill the planes with `count` pixels from `first` on, each channel through its `_ramp`."""
    for block in blocks(count, _LANES):
        pixels = image.after(first * 3).load(block.scaled(3))
        for channel, (start, span, boost, slope, base) in enumerate(ramps):
            pairs = pixels[channel::3].view(np.uint16)
            widened = concatenate(pairs << 8, pairs & 0xFF00)
            rise = minimum(subtract_to_zero(widened, start), span)
            planes[channel].store(Block(block.start, _LANES), multiply_high(rise * boost, slope) + base)


@traced
def _merge(planes: Array, half: Value, offset: Value, out: Array, first: Value, count: Value) -> None:
    """Write the planes to `count` pixels from `first` on. A level is scaled by `half`, and has `offset` added."""
    for block in blocks(count, _LANES):
        channels = []
        for channel in range(3):
            halved = multiply_high(planes[channel].load(Block(block.start, _LANES)), half) + offset
            own = saturate(halved.astype(np.int16) >> LEVEL_BITS - 1, np.uint8)
            channels.append(interleave(own[: _LANES // 2], own[_LANES // 2 :]))
        out.after(first * 3).store(block.scaled(3), interleave(*channels))


@traced
def _tint(
    planes: Array,
    count: Value,
    sources: tuple[Value, ...],
    targets: tuple[Value, ...],
    turn: Value,
    factor: Value,
    safe_chroma: Value,
) -> None:
    """Turn the hue forwards by the fraction `turn` of a sixth, and scale the saturation by `factor / ONE`.

    This equals a trip through HSV. Both steps keep the highest channel's level, and change each channel's depth
    below it. Turning moves a pixel `turn * chroma` along a hexagon. On one half of that, a channel's depth grows
    once the next channel has risen to the top. On the other half it shrinks, once the next has sunk to the bottom.
    """
    whole_blocks = (count + _LANES - 1) & -_LANES
    for start in loop(whole_blocks, _TINT_LANES):
        block = Block(start, _TINT_LANES)
        a, b, c = (planes[source].load(block) for source in sources)
        high = maximum(maximum(a, b), c)
        chroma = high - minimum(minimum(a, b), c)
        distance = multiply_high(chroma, turn)
        whole, fraction = _saturation_factors(high, chroma, factor, safe_chroma)
        for target, (own, following, previous) in zip(targets, [(a, b, c), (b, c, a), (c, a, b)], strict=True):
            is_sinking = following.astype(np.int16) > previous  # x86 compares only signed lanes
            depth = minimum(subtract_to_zero(following + where(is_sinking, distance, chroma - distance), own), chroma)
            planes[target].store(block, subtract_to_zero(high, depth * whole + multiply_high(depth, fraction)))


def _saturation_factors(high: Value, chroma: Value, factor: Value, safe_chroma: Value) -> tuple[Value, Value]:
    """Each pixel's factor, whole and fraction: the given one, or less if the lowest channel would pass zero.

    That takes a division, which is left out if no chroma is more than the fraction `safe_chroma` of `high`.
    """
    whole = Variable(high.like(factor >> 16))
    fraction = Variable(high.like(factor))
    with when(factor > ONE), when((chroma.astype(np.int16) > multiply_high(high, safe_chroma)).any()):
        limit = _to_floats(high) * ONE / _to_floats(maximum(chroma, 1))
        limited = minimum(limit.astype(np.int32), factor)
        whole.set((limited >> 16).astype(np.uint16))
        fraction.set(limited.astype(np.uint16))
    return whole.get(), fraction.get()


def _to_floats(levels: Value) -> Value:
    return levels.astype(np.int32).astype(np.float32)
