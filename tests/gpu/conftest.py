import os
import threading

import pytest

from support.simulated_gpu import SimulatedGpu, StandIn, build_stand_in


@pytest.fixture(scope="session")
def stand_in_path(tmp_path_factory):
    return build_stand_in(tmp_path_factory.mktemp("nvjpeg"))


@pytest.fixture
def stand_in(stand_in_path, monkeypatch):
    monkeypatch.setenv("RLDS_BRIDGE_NVJPEG", str(stand_in_path))
    return StandIn(stand_in_path)


@pytest.fixture
def interpreter():
    pytest.importorskip("triton", reason="Triton is only for Linux")
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("TRITON_INTERPRET is not 1, so the kernels need a GPU")


@pytest.fixture
def simulated(interpreter, stand_in, monkeypatch):
    """Makes `device="cuda"` a simulated GPU, and gives its nvJPEG."""
    monkeypatch.setattr("rlds_bridge.torch.backend_choice.Gpu", SimulatedGpu)
    yield stand_in
    for thread in threading.enumerate():  # batches that were read ahead would count in the next test
        if thread.name.startswith("rlds-bridge-cuda"):
            thread.join(10)


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """Runs a test on a simulated GPU and on a real one. It gives the type of device that tensors are then on."""
    if request.param == "real":
        return "cuda"
    request.getfixturevalue("simulated")
    return "cpu"
