"""Compile the kernels for an H100, which needs no GPU. Triton's interpreter accepts code that its compiler refuses.

The arguments are those of real launches, since Triton compiles for their types, their alignment and any value of 1.
"""

import torch
import triton
from triton.backends.compiler import GPUTarget

from rlds_bridge.images.cuda import kernels
from rlds_bridge.images.cuda.augment import augment
from rlds_bridge.images.cuda.resize import Resizer
from rlds_bridge.images.kernel import BRIGHTNESS, CONTRAST, CROP, HUE, ORIENT, SATURATION


class H100:
    """What Triton asks its driver before it compiles."""

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


def compile_instead(kernel):
    def run(*arguments, warmup, **options):
        assert type(kernel).run(kernel, *arguments, warmup=True, **options).asm["cubin"]
        print(kernel.__name__)

    kernel.run = run


def images(side):
    return torch.zeros((1, side, side, 3), dtype=torch.uint8)


triton.runtime.driver.set_active(H100())
compile_instead(kernels.resample)
compile_instead(kernels.augment_pass)
for side, new_side in [(256, 128), (1, 1)]:
    Resizer().resize_into(images(side).ravel(), torch.tensor([[0, 0, 0]]), (side, side), images(new_side))
for side, codes in [
    (256, (CROP, BRIGHTNESS, CONTRAST, SATURATION, HUE)),
    (35, (CONTRAST, ORIENT, HUE)),
    (1, (CROP, SATURATION, ORIENT, CONTRAST)),
]:
    augment(images(side), torch.tensor([0]), codes, torch.zeros((1, len(codes), 4)))
