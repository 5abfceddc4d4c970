import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# A mistyped "data/nope" is looked up on the Hub, and the cloud clients look for a metadata server. Neither may get out.
NOWHERE = "127.0.0.1:1"
os.environ.update(HF_ENDPOINT=f"http://{NOWHERE}", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
os.environ.update(GCE_METADATA_HOST=NOWHERE, GCE_METADATA_ROOT=NOWHERE, GCE_METADATA_IP=NOWHERE, NO_GCE_CHECK="true")
os.environ.update(AWS_EC2_METADATA_DISABLED="true")
# Threads that fetch ahead may outlive the server of their test.
os.environ.update(AWS_ENDPOINT_URL=f"http://{NOWHERE}", STORAGE_EMULATOR_HOST=f"http://{NOWHERE}")
if not (shutil.which("nvidia-smi") or os.path.exists("/dev/nvidiactl")):
    os.environ.setdefault("TRITON_INTERPRET", "1")  # here, since Triton reads it on import, and torch may import it
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    os.environ["RLDS_BRIDGE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RLDS_BRIDGE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "index"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is no GPU")
