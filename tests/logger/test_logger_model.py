"""Any order of calls, against a list of what should be on disk."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import rlds_bridge as rb
from rlds_logger import EpisodeLogger
from support.recording import observation, stored

pytestmark = pytest.mark.filterwarnings("ignore:Saving is more than")
NUMBERS = [(None, None), (np.array(None), None), (2, 2), (True, 1), (np.float64(0.25), 0.25), (np.array(3), 3)]
NUMBERS += [(np.array([0.5], object), 0.5), (torch.tensor(4.0), 4)]


class Operator(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.logger = EpisodeLogger(self.folder)
        self.saved, self.earlier, self.open, self.takes = [], 0, None, 0
        self.ended_by_step = False

    def finish(self, terminated=False):
        if self.open and self.open["outcomes"]:
            self.saved.append({**self.open, "terminated": terminated})
        self.open = None
        self.ended_by_step = False

    @rule()
    def reset(self):
        self.takes += 1
        self.logger.reset(observation(self.takes, 0))
        self.finish()
        self.open = {"take": self.takes, "outcomes": [], "success": False}

    @rule(
        count=st.integers(1, 3),
        reward=st.sampled_from(NUMBERS),
        discount=st.sampled_from(NUMBERS),
        end=st.integers(0, 7),
    )
    def steps(self, count, reward, discount, end):
        if self.open is None:
            with pytest.raises(rb.ConfigError, match="reset"):
                self.logger.step([0.0, 0.0], observation(0, 0))
            return
        for left in reversed(range(count)):
            take, t = self.open["take"], len(self.open["outcomes"])
            terminated, truncated = not left and end in (5, 7), not left and end in (6, 7)
            self.logger.step(
                [take, t + 0.5], observation(take, t + 1), reward[0], discount[0], np.bool_(terminated), truncated
            )
            self.open["outcomes"].append(
                [reward[1] or 0, float(not terminated) if discount[1] is None else discount[1]]
            )
        if terminated or truncated:
            self.finish(terminated)
            self.ended_by_step = True

    @rule(starting=st.booleans())
    def bad_value(self, starting):
        bad = {**observation(0, 0), "state": object()}
        with pytest.raises(rb.BridgeError):
            self.logger.reset(bad) if starting else self.logger.step([0.0, 0.0], bad, terminated=True)

    @rule(terminated=st.booleans(), success=st.booleans())
    def end(self, terminated, success):
        self.logger.end_episode(terminated=terminated, success=success)
        if self.open:
            self.open["success"] = success
        elif self.ended_by_step:
            self.saved[-1]["success"] = success
        self.finish(terminated)

    @rule()
    def discard(self):
        self.logger.discard()
        self.ended_by_step = False
        self.open = None

    @rule()
    def undo(self):
        assert self.logger.undo() == (len(self.saved) > self.earlier)
        self.ended_by_step = False
        self.saved = self.saved[: max(self.earlier, len(self.saved) - 1)]

    @rule()
    def flush(self):
        self.logger.flush()
        self.compare()

    @rule()
    def reopen(self):
        self.logger.close(), self.logger.close()
        with pytest.raises(rb.ConfigError, match="closed"):
            self.logger.reset(observation(0, 0))
        self.finish()
        self.compare()
        self.logger, self.earlier = EpisodeLogger(self.folder), len(self.saved)

    @invariant()
    def shows_its_state(self):
        assert (self.logger.episodes, self.logger.recording) == (len(self.saved), self.open is not None)

    def compare(self):
        assert stored(self.folder) == [(e["take"], len(e["outcomes"]), e["terminated"], False) for e in self.saved]
        for expected, episode in zip(self.saved, rb.open_dataset(self.folder) if self.saved else [], strict=True):
            outcomes = np.column_stack([episode.steps["reward"], episode.steps["discount"]])
            assert outcomes.dtype == np.float32 and outcomes.tolist() == [*expected["outcomes"], [0, 0]]
            assert episode.metadata["episode_metadata"]["success"] == expected["success"]

    def teardown(self):
        self.logger.close()
        self.finish()
        self.compare()
        assert len(list(self.folder.iterdir())) == (len(self.saved) + 3 if self.saved else 0)
        shutil.rmtree(self.folder)


TestOperator = Operator.TestCase
TestOperator.settings = settings(max_examples=100, stateful_step_count=40)
