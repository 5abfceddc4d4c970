"""Run the kernels on images that touch unreadable pages, so that a stray access crashes. Prints the results' CRC."""

import ctypes
import itertools
import mmap
import zlib

import numpy as np

from rlds_bridge.images import kernel
from rlds_bridge.images.resize import resize_into

SIDES = (1, 2, 3, 5, 11, 15, 16, 17, 31, 32, 33, 47, 65)
CHAINS = [
    [kernel.CROP],
    [kernel.CONTRAST],
    [kernel.ORIENT, kernel.HUE],
    [kernel.CROP, kernel.BRIGHTNESS, kernel.CONTRAST, kernel.SATURATION, kernel.HUE],
]
GUARD = 0xA5
ROOM = 4 * mmap.PAGESIZE


def fenced_bytes():
    pages = np.frombuffer(mmap.mmap(-1, ROOM + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (pages, pages[-mmap.PAGESIZE :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return pages[mmap.PAGESIZE : -mmap.PAGESIZE]


def place(memory, height, width, at_end):
    """An image against one fence, and the guard bytes on its other side."""
    memory[:] = GUARD
    size = 3 * height * width
    if at_end:
        return memory[-size:].reshape(height, width, 3), memory[:-size]
    return memory[:size].reshape(height, width, 3), memory[size:]


def parameters(chain, random):
    table = random.random((len(chain), 4), np.float32)
    for row, step in zip(table, chain, strict=True):
        if step == kernel.CROP:
            row[2:] = 1  # up to the last pixel
        elif step == kernel.ORIENT:
            row[2] = 0  # only squares are transposed
        elif step in (kernel.BRIGHTNESS, kernel.HUE):
            row -= 0.5
        else:
            row *= 3
    return table


def results():
    random = np.random.default_rng(0)
    source = fenced_bytes()
    target = fenced_bytes()
    for height, width, at_end in itertools.product(SIDES, SIDES, (False, True)):
        image, _ = place(source, height, width, at_end)
        image[:] = random.integers(0, 256, image.shape)
        for fit in ("stretch", "pad", "crop"):
            out, guard = place(target, *random.choice(SIDES, 2), at_end)
            resize_into(image, out, fit)
            assert (guard == GUARD).all()
            yield out
        out, guard = place(target, height, width, at_end)
        for chain, given in itertools.product(CHAINS, (image, out)):
            kernel.augment(
                given.reshape(height, -1), out.reshape(height, -1), np.array(chain), parameters(chain, random)
            )
            assert (guard == GUARD).all()
            yield out


if __name__ == "__main__":
    checksum = 0
    for result in results():
        checksum = zlib.crc32(result, checksum)
    print(checksum)
