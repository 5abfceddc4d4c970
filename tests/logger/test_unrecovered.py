"""Every reader of a killed recording says that it needs recovering."""

import warnings

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_logger import EpisodeLogger, recover
from support.toy_data import python

KILLED = """
import os, sys, numpy as np
from rlds_logger import EpisodeLogger
logger = EpisodeLogger(sys.argv[1], rate=10, instruction="go")
for ends in (True, False):
    logger.reset({"x": np.zeros(2, np.float32)})
    logger.step(np.float32([1, 2]), {"x": np.ones(2, np.float32)})
    logger.step(np.float32([3, 4]), {"x": np.ones(2, np.float32)}, terminated=ends)
logger.flush()
os._exit(0)
"""


def test_every_reader_says_so_until_it_is_recovered(tmp_path, capsys):
    log = tmp_path / "log"
    python(KILLED, log)
    readers = [
        lambda: rb.open_dataset(log),
        lambda: rb.NumpyDataset(rb.Pipeline([log], cameras=[])),
        lambda: rb.convert(log, tmp_path / "converted", workers=1),
        lambda: rb.merge(log, tmp_path / "merged"),
    ]
    for read in readers:
        with pytest.warns(UserWarning, match="needs recovering.*rlds-logger recover"):
            read()
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        assert main(["verify", str(log), "--strict"]) == 1
    assert "[unrecovered]" in capsys.readouterr().out
    recover(log)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(rb.open_dataset(log)) == 2


@pytest.mark.filterwarnings("error")
def test_an_open_recorder_needs_no_recovering(tmp_path):
    with EpisodeLogger(tmp_path) as logger:
        for ends in (True, False):
            logger.reset(np.zeros(2))
            logger.step(1.0, np.zeros(2), terminated=ends)
        logger.flush()
        assert len(rb.open_dataset(tmp_path)) == 1
