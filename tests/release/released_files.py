"""The files that the release wrote, and its answers."""

import functools
import json
import lzma
import tarfile
from pathlib import Path

import pytest
from released_values import SAVED, assert_same, plain

# Where the files were written. An index cache and an unfinished conversion are found only there.
HOME = Path("/tmp/rlds-bridge-release")


def unpack(folder):
    with tarfile.open(SAVED / "files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@functools.cache
def _answers():
    return json.loads(lzma.decompress((SAVED / "answers.json.xz").read_bytes()))


def assert_as_released(name, value, encoded=False):
    assert_same(plain(value), _answers()[name], name, encoded)


@pytest.fixture(scope="module", name="data")
def unpacked(tmp_path_factory):
    """The release's files, with an empty cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLDS_BRIDGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield unpack(tmp_path_factory.mktemp("release"))
