import io
import re
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import rlds_bridge as rb
from rlds_bridge.images.cuda.nvjpeg import JOB, JpegDecoder, Status
from rlds_bridge.images.cuda.nvjpeg_library import SIGNATURES, load_nvjpeg
from support.jpegs import encoded, picture
from support.simulated_gpu import STREAM, nvjpeg_header

JPEGS = [encoded(picture(seed, 16 + seed % 3, 20 + seed % 5)) for seed in range(200)]


def new_decoder():
    return JpegDecoder(load_nvjpeg(12), torch.device("cpu"), STREAM, lambda: None)


def decode(decoder, jpegs):
    """Which were accepted, once their pixels are known to be right."""
    expected = [np.asarray(Image.open(io.BytesIO(jpeg))) for jpeg in jpegs]
    found = [np.zeros_like(pixels) for pixels in expected]
    data = [np.frombuffer(jpeg, np.uint8) for jpeg in jpegs]
    jobs = [(own.ctypes.data, len(own), out.ctypes.data, out.shape[1]) for own, out in zip(data, found, strict=True)]
    accepted = decoder.decode(np.array(jobs, JOB))
    for at in np.flatnonzero(accepted):
        np.testing.assert_array_equal(found[at], expected[at])
    return accepted


def test_statuses_and_signatures_are_those_of_the_header():
    header = nvjpeg_header().read_text()
    statuses = {name: int(value) for name, value in re.findall(r"NVJPEG_STATUS_(\w+) += (\d+)", header)}
    assert statuses == {status.name: status.value for status in Status}
    for name, arguments in SIGNATURES.items():
        declared = re.search(rf"nvjpegStatus_t NVJPEGAPI {name}\(([^)]*)\)", header)[1].split(",")
        are_pointers = [bool(re.search(r"\*|Handle_t|State_t|Stream_t", argument)) for argument in declared]
        assert are_pointers == [argument.__name__.endswith("void_p") for argument in arguments], name


def test_batches_of_about_one_size_are_set_up_once(stand_in):
    decoder = new_decoder()
    before = stand_in.count("initializations")
    for count in (130, 200, 127, 1, 0, 150):
        assert decode(decoder, JPEGS[:count]).all()
    assert stand_in.count("initializations") == before + 1


def test_the_images_that_fail_a_batch_are_found_by_halving(stand_in):
    decoder = new_decoder()
    faults = {JPEGS[0]: Status.BAD_JPEG, JPEGS[77]: Status.JPEG_NOT_SUPPORTED}
    stand_in.status_of = lambda jpeg: faults.get(jpeg, Status.SUCCESS)
    before = stand_in.count("batches")
    assert np.flatnonzero(~decode(decoder, JPEGS)).tolist() == [0, 77]
    assert stand_in.count("batches") - before <= 2 * 2 * 8


def test_a_fault_of_the_gpu_is_not_blamed_on_an_image(stand_in):
    decoder = new_decoder()
    stand_in.status_of = lambda jpeg: Status.ALLOCATOR_FAILURE
    with pytest.raises(rb.BridgeError, match="ALLOCATOR_FAILURE.*GPU memory"):
        decode(decoder, JPEGS[:3])
    stand_in.status_of = lambda jpeg: Status.SUCCESS
    assert decode(decoder, JPEGS[:3]).all()


def test_a_library_that_decodes_nothing_is_refused_and_freed(stand_in):
    stand_in.status_of = lambda jpeg: Status.INVALID_PARAMETER
    before = stand_in.count("handles")
    with pytest.raises(rb.BridgeError, match="nvjpegDecodeBatched .* INVALID_PARAMETER"):
        new_decoder()
    assert stand_in.count("handles") <= before


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_the_real_library_is_found_and_says_that_it_has_no_gpu():
    nvjpeg_header()
    with pytest.raises(rb.BridgeError, match=r"nvjpegCreateEx of .*nvidia/.*libnvjpeg.so.* failed"):
        new_decoder()


@pytest.mark.parametrize(("cuda_version", "chosen"), [(12, "so.12"), (13, "so.13"), (14, "so.13")])
def test_the_library_nearest_to_torchs_cuda_is_taken(stand_in_path, tmp_path, monkeypatch, cuda_version, chosen):
    for name in ("nvidia/nvjpeg/lib/libnvjpeg.so.12", "torchvision.libs/libnvjpeg.36e11081.so.13"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(stand_in_path.read_bytes())
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert load_nvjpeg(cuda_version)._name.endswith(chosen)
