import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import rlds_bridge as rb
from rlds_bridge.images import augment as steps
from rlds_bridge.images import kernel
from support.jpegs import picture

pytest.importorskip("triton", reason="Triton is only for Linux")

from rlds_bridge.images.cuda.augment import augment, plan_passes
from rlds_bridge.images.cuda.resize import Resizer

STRONG = [
    rb.RandomResizedCrop((0.2, 1.0), (0.5, 2.0)),
    rb.RandomBrightness(0.3),
    rb.RandomContrast(0.5, 1.5),
    rb.RandomSaturation(0.3, 1.7),
    rb.RandomHue(0.5),
    rb.RandomFlipLeftRight(),
    rb.RandomFlipUpDown(),
    rb.RandomRot90(),
]


@pytest.fixture(params=["interpreted", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda":
        return "cuda"
    request.getfixturevalue("interpreter")
    return "cpu"


def differences(device, augmentations, count, size):
    """From the CPU's kernel, on `count` images between two that are black."""
    images = np.zeros((count + 2, *size, 3), np.uint8)
    images[1:-1] = [picture(seed, *size) for seed in range(count)]
    codes = steps.codes(augmentations)
    parameters = steps.parameters(augmentations, np.random.default_rng(codes).random((len(codes), 4, count)))
    places = torch.arange(1, count + 1, device=device)
    tensors = [torch.tensor(array, device=device) for array in (images, parameters)]
    found = augment(tensors[0], places, tuple(codes.tolist()), tensors[1]).cpu().numpy()
    for image, own in zip(images[1:-1].reshape(count, size[0], -1), parameters, strict=True):
        kernel.augment(image, image, codes, own)
    assert not found[[0, -1]].any()
    return np.abs(found.astype(int) - images)[1:-1]


@pytest.mark.parametrize("step", STRONG, ids=lambda step: type(step).__name__)
def test_each_augmentation_matches_the_cpu(device, step):
    size = (35, 35) if isinstance(step, rb.RandomRot90) else (29, 41)  # over one block, and no whole number of them
    assert differences(device, [step], 8, size).max() <= (0 if step in STRONG[5:] else 1)


def test_steps_match_the_cpu_in_any_order(device):
    pairs = list(itertools.product([*STRONG[:5], STRONG[7]], repeat=2))
    shuffled = [[STRONG[at] for at in np.random.default_rng(seed).permutation(8)] for seed in range(4)]
    for order in [STRONG, *pairs, *shuffled]:
        found = differences(device, order, 2, (17, 17))
        assert found.mean() < 0.6 and found.max() <= 5, order


def test_octos_steps_are_two_passes():
    assert len(plan_passes(tuple(steps.codes(STRONG[:5]).tolist()))) == 2


@pytest.mark.parametrize("size", [(48, 64), (20, 24), (20, 31), (45, 24), (11, 24), (20, 9), (7, 9), (1, 1)])
@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
def test_resizing_matches_the_cpu(device, size, fit):
    images = np.random.default_rng(0).integers(0, 256, (2, *size, 3), np.uint8)
    pixels = torch.tensor(np.concatenate([np.zeros(5, np.uint8), images.ravel()]), device=device)
    table = torch.tensor([[5, 2, False], [5 + images[0].size, 0, True]], device=device)
    out = torch.zeros((3, 20, 24, 3), dtype=torch.uint8, device=device)
    Resizer().resize_into(pixels, table, size, out, fit)
    expected = rb.resize_image([images[1, ..., ::-1], 0 * images[0], images[0]], (20, 24), fit=fit)
    found = np.abs(out.cpu().numpy().astype(int) - expected)
    assert found.mean() < 0.15 and found.max() <= (0 if size == (20, 24) else 1)


def test_the_kernels_compile_for_an_h100(tmp_path):
    pytest.importorskip("triton", "3.0", reason="an older Triton needs a GPU to compile")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_kernels.py")
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {"resample", "augment_pass"}
