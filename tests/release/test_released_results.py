"""The release's batches, conversions and merges. A seed keeps its order and its random draws."""

import pytest
from released_batches import BATCHES
from released_files import assert_as_released, unpacked  # noqa: F401
from released_outputs import NEWLY_ENCODED, OUTPUTS, outcome


@pytest.mark.parametrize("name", BATCHES)
def test_batches(name, data):
    assert_as_released(name, BATCHES[name](data))


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_converted_or_merged_dataset(name, data, tmp_path):
    report = OUTPUTS[name](data, tmp_path / name)
    assert_as_released(name, outcome(report, tmp_path / name), encoded=name in NEWLY_ENCODED)
