import shutil

import pytest

from support.lerobot_sets import make
from support.services import serving
from support.toy_data import write


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    write(folder)
    make(folder / "videos", (3, 4))
    return folder


@pytest.fixture
def services(datasets, tmp_path, own_cache):
    """The stand-ins, with the RLDS dataset "toy" and the LeRobot dataset "videos"."""
    # With new times, or a test would find in memory what an earlier one fetched from the same URL.
    with serving(shutil.copytree(datasets, tmp_path / "served", copy_function=shutil.copy)) as server:
        yield server
