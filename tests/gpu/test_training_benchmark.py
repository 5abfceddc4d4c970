import re

import pytest

from support.simulated_gpu import SimulatedGpu
from support.toy_data import ROOT, python

training = pytest.importorskip("training", reason="it needs psutil")

BRIEFLY = ["--seconds", "0", "--batch-sizes", "2", "--side", "32", "--episodes", "1", "--depth", "1"]


def rates(output):
    return dict(re.findall(r"^  (\S.*?) +([\d,]+) samples/s", output, re.MULTILINE))


def test_it_runs_without_a_gpu_tfds_or_tensorflow(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = "import sys, training; training.main(); assert not {'tensorflow', 'tensorflow_datasets'} & set(sys.modules)"
    output = python(code, *BRIEFLY, cwd=ROOT / "benchmarks")
    assert list(rates(output)) == ["the default, on the CPU", "data already on the device", "the default"]


@pytest.mark.filterwarnings("ignore:pin_memory=True has no effect")
def test_it_gives_every_row_with_a_gpu(gpu, own_cache, monkeypatch, capsys):
    if gpu == "cpu":
        monkeypatch.setattr(training, "Gpu", SimulatedGpu)
    training.main(BRIEFLY)
    output = capsys.readouterr().out
    assert {'device="cuda"', "only decoding, from memory, threads=4", "pin_memory=True"} < set(rates(output))
    assert 0 < float(re.search(r"image_primary, mean difference from the CPU +([\d.]+)", output)[1]) < 3
