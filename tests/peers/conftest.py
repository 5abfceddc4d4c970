import pytest

from .datasets import write
from .layouts import ALIASES, LAYOUTS


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    """A folder with the generated dataset of every recipe."""
    folder = tmp_path_factory.mktemp("peers")
    for name in (*LAYOUTS, *ALIASES):
        write(folder, name)
    return folder
