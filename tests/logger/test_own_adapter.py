"""The public calls that adapters are written with, through the adapter of docs/recording.md."""

import re

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_logger import EpisodeLogger
from support.recording import observation, record, stored
from support.toy_data import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:Saving is more than")


class Simulator:
    """Observes the sum of its actions, and is over at 5."""

    def restart(self):
        self.total = np.zeros(1)
        return self.total

    def act(self, action):
        self.total += action
        action[:] = -1  # as a simulator that clips in place would
        return self.total, self.total[0] >= 5

    def score(self):
        return 10 * self.total[0]


def documented_adapter(folder, **options):
    section = (ROOT / "docs/recording.md").read_text().partition("## Writing an adapter")[2]
    names = {}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], names)
    return names["SimulatorRecorder"](Simulator(), folder, **options)


def play(recorder, *actions):
    recorder.restart()
    for action in actions:
        recorder.act(np.array([action], float))


def test_it_records_actions_as_given_and_metadata_after_the_last_step(tmp_path):
    recorder = documented_adapter(tmp_path, episode_metadata_spec={"score": float})
    with recorder.logger:
        play(recorder, 2)
        with pytest.raises(rb.DataError, match="'action'"):
            recorder.act(np.ones(()))
        recorder.act(np.array([4.0]))
        assert not recorder.logger.recording
    (episode,) = rb.open_dataset(tmp_path)
    assert episode.steps["observation"].tolist() == [[0], [2], [6]]  # the bad action never reached the simulator
    assert episode.steps["action"].tolist() == [[2], [4], [0]]
    assert episode.steps["is_terminal"].tolist() == [False, False, True]
    assert episode.metadata["episode_metadata"]["score"] == 60


def test_it_leaves_out_metadata_that_the_schema_lacks(tmp_path):
    recorder = documented_adapter(tmp_path)
    with recorder.logger:
        assert recorder.logger.accepts_episode_metadata("score")
        play(recorder, 5)
    with EpisodeLogger(tmp_path) as logger:
        assert logger.episodes == 1
        assert logger.accepts_episode_metadata("success")
        assert not logger.accepts_episode_metadata("score")


def test_it_takes_over_a_folder_with_envloggers_schema(tmp_path):
    with EpisodeLogger(tmp_path, "old") as logger:
        record(logger, 0, 2)
    options = {"envlogger_schema": True, "move_other_dataset": True, "episode_metadata_spec": {"score": float}}
    with pytest.warns(UserWarning, match="previous_old_1"):
        recorder = documented_adapter(tmp_path, name="new", **options)
    with recorder.logger:
        play(recorder, 5)
    (episode,) = rb.open_dataset(tmp_path)
    assert episode.metadata == {"score": 50}
    assert set(episode.steps) == {"observation", "action", "reward", "discount", "is_first", "is_last", "is_terminal"}
    assert stored(tmp_path / "previous_old_1") == [(0, 2, False, False)]


def test_an_ended_episode_that_is_kept_open_takes_no_step_and_can_be_discarded(tmp_path):
    with EpisodeLogger(tmp_path) as logger:
        record(logger, 0, 2, truncated=True, keep_open=True)
        logger.discard()
        record(logger, 1, 2, terminated=True, keep_open=True)
        with pytest.raises(rb.ConfigError, match="last step"):
            logger.step([1, 2.5], observation(1, 3))
    assert stored(tmp_path) == [(1, 2, True, False)]
