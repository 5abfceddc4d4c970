import types
import warnings

import dm_env
import gymnasium
import numpy as np
import pytest
import tensorflow_datasets as tfds
from dm_env import specs

import rlds_bridge as rb
import rlds_logger
from rlds_logger import (
    AutoOXEEnvLogger,
    DmEnvRecorder,
    GymRecorder,
    OXEEnvLogger,
    RLDSLogger,
    RLDSStepType,
    get_gym_space,
)
from support.tfds_oracle import F, assert_value, read_with_tfds

pytestmark = pytest.mark.filterwarnings("ignore:Saving is more than")


class Counter(gymnasium.Env):
    """Observes the sum of its actions, and succeeds at 5."""

    observation_space = gymnasium.spaces.Box(0, 99, (1,))
    action_space = gymnasium.spaces.Box(-9, 9, (1,))

    def reset(self, seed=None, options=None):
        self.total = np.zeros(1, np.float32)
        return self.total, {}

    def step(self, action):
        self.total += action
        action[:] = -1  # as an environment that clips in place would
        return (
            self.total,
            float(self.total[0]),
            self.total[0] == 5,
            self.total[0] > 5,
            {"is_success": self.total[0] == 5},
        )


class OldCounter:
    observation_space, action_space, colour = Counter.observation_space, Counter.action_space, "red"

    def reset(self):
        return Counter.reset(self)[0]

    def step(self, action):
        total, reward, terminated, truncated, info = Counter.step(self, action)
        return total, reward, terminated or truncated, {**info, "TimeLimit.truncated": truncated}

    def close(self):
        pass


class DmCounter(dm_env.Environment):
    total = None

    def reset(self):
        self.total = np.zeros(1, np.float32)
        return dm_env.restart(self.total)

    def step(self, action):
        if self.total is None or self.total[0] >= 5:
            return self.reset()
        self.total = self.total + action
        kind = (
            dm_env.termination if self.total[0] == 5 else dm_env.truncation if self.total[0] > 5 else dm_env.transition
        )
        return kind(float(self.total[0]), self.total)

    def observation_spec(self):
        return specs.Array((1,), np.float32)

    action_spec = observation_spec


def config(**options):
    vector = F.Tensor(shape=(1,), dtype=np.float32)
    scalars = {"reward_info": np.float32, "discount_info": np.float32}
    return tfds.rlds.rlds_base.DatasetConfig(
        name="count", observation_info=vector, action_info=vector, **scalars, **options
    )


def with_envlogger(folder):
    return pytest.importorskip("envlogger").EnvLogger(
        DmCounter(), backend=rlds_logger.EnvLoggerBackend(folder, config())
    )


def with_old_gym(folder):
    gym = pytest.importorskip("gym")
    spaces = {"observation_space": gym.spaces.Box(0, 99, (1,)), "action_space": gym.spaces.Box(-9, 9, (1,))}
    env = GymRecorder(type("Old", (OldCounter, gym.Env), spaces)(), folder)
    assert isinstance(env, gym.Wrapper)
    return env


WRAPPERS = {
    "gymnasium": lambda folder: GymRecorder(Counter(), folder),
    "four-tuple": lambda folder: GymRecorder(OldCounter(), folder),
    "old gym": with_old_gym,
    "dm_env": lambda folder: DmEnvRecorder(DmCounter(), folder),
    "envlogger": with_envlogger,
    "OXEEnvLogger": lambda folder: OXEEnvLogger(Counter(), "count", folder, max_episodes_per_file=10),
    "AutoOXEEnvLogger": lambda folder: AutoOXEEnvLogger(OldCounter(), "Count-v1", folder),
}


def summary(folder):
    keys = ("observation", "action", "reward", "discount", "is_first", "is_last", "is_terminal")
    return [
        [tuple(np.asarray(step[key]).item() for key in keys) for step in e["steps"]] for e in read_with_tfds(folder)
    ]


EXPECTED = [
    [(0, 2, 2, 1, True, False, False), (2, 3, 5, 0, False, False, False), (5, 0, 0, 0, False, True, True)],
    [(0, 1, 1, 1, True, False, False), (1, 0, 0, 0, False, True, False)],
    [(0, 7, 7, 1, True, False, False), (7, 0, 0, 0, False, True, False)],
]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_every_api_pairs_an_observation_with_the_action_taken_from_it(tmp_path, wrapper):
    with WRAPPERS[wrapper](tmp_path) as env:
        for actions in ([], [], [2, 3], [1], [], [7], []):
            env.reset()
            for action in actions:
                env.step(np.array([action], np.float32))
    env.close()
    assert summary(tmp_path) == EXPECTED


def test_rlds_logger_pairs_likewise(tmp_path):
    space, kind = get_gym_space(np.zeros(1, np.float32)), RLDSStepType
    with RLDSLogger(space, space, "count", tmp_path, max_episodes_per_file=1) as log:
        calls = [(9, 0, kind.RESTART), (9, 0, kind.RESTART), (2, 2, kind.TRANSITION), (3, 5, kind.TERMINATION)]
        calls += [
            (9, 0, kind.TRANSITION),
            (1, 1, kind.TRANSITION),
            (9, 0, kind.RESTART),
            (7, 7, kind.TRUNCATION),
            (9, 0, kind.RESTART),
        ]
        for action, total, step_type in calls:
            log([action], [total], total, step_type=step_type)
    assert summary(tmp_path) == EXPECTED


def test_rlds_logger_metadata_images_and_length_limit(tmp_path):
    seen = {"image": np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8), "speed": 0.5, "on": [True]}
    options = {"step_metadata_info": {"text": F.Text()}, "doc_field": {"image": "A camera."}}
    with RLDSLogger(get_gym_space(seen), get_gym_space(1), "toy", tmp_path, 5, 3, **options) as log:
        log(0, seen, None, {"text": "go"}, RLDSStepType.RESTART)
        for action in range(1, 6):
            log(action, seen, 1)
    episodes = read_with_tfds(tmp_path)
    assert [[step["action"] for step in e["steps"]] for e in episodes] == [[1, 2, 0], [3, 4, 0], [5, 0]]
    assert episodes[2]["steps"][1]["text"] == b"go" and set(episodes[0]) == {"steps"}
    np.testing.assert_array_equal(episodes[0]["steps"][0]["observation"]["image"], seen["image"])
    assert rb.open_dataset(tmp_path).schema.steps["observation"]["image"].doc == "A camera."


def test_oxe_wrappers_under_a_new_name_set_the_old_dataset_aside(tmp_path):
    info = {"step_metadata_info": {"time": np.float64}, "episode_metadata_info": {"who": F.Text()}}
    for env in (
        lambda: OXEEnvLogger(Counter(), "one", tmp_path, 10, **info),
        lambda: AutoOXEEnvLogger(Counter(), "two", tmp_path),
    ):
        with pytest.warns(UserWarning, match="previous_one") if list(tmp_path.iterdir()) else warnings.catch_warnings():
            env = env()
        for who in ("a", "b"):
            env.set_episode_metadata({"who": who}), env.set_step_metadata({"time": 1.0})
            env.reset(seed=0)
            env.set_step_metadata({"time": 2.0})
            assert len(env.step(np.ones(1, np.float32))) == 5
        env.close()
    for folder in (tmp_path, tmp_path / "previous_one_1"):
        assert [(e["who"], [s["time"] for s in e["steps"]]) for e in read_with_tfds(folder)] == [
            (b"a", [1, 2]),
            (b"b", [1, 2]),
        ]
    assert rb.open_dataset(tmp_path).name == "two"


def test_the_backend_writes_what_envloggers_own_did(tmp_path):
    envlogger = pytest.importorskip("envlogger")
    theirs = pytest.importorskip("envlogger.backends.tfds_backend_writer").TFDSBackendWriter
    described = config(step_metadata_info={"double": np.float32}, episode_metadata_info={"total": np.float32})

    class Float32(DmCounter):  # which is all that the original accepts
        def step(self, action):
            step = super().step(action)
            return (
                step
                if step.first()
                else step._replace(reward=np.float32(step.reward), discount=np.float32(step.discount))
            )

    for name, backend in (("ours", rlds_logger.EnvLoggerBackend), ("theirs", theirs)):
        (tmp_path / name).mkdir()
        writer = backend(
            str(tmp_path / name), described, split_name="val", store_ds_metadata=True, metadata={"robot": "toy"}
        )
        functions = {
            "step_fn": lambda step, *_: {"double": 2 * step.observation[0]},
            "episode_fn": lambda step, *_: {"total": step.observation[0]},
        }
        with envlogger.EnvLogger(Float32(), backend=writer, **functions) as env:
            for action in (0, 2, 3, 0, 7):
                env.step(np.array([action], np.float32))
        assert tfds.builder_from_directory(str(tmp_path / name)).info.metadata == {"robot": "toy"}
    for ours, original in zip(*(read_with_tfds(tmp_path / name, "val") for name in ("ours", "theirs")), strict=True):
        assert ours["total"] == original["total"] >= 5
        for pair in zip(ours["steps"], original["steps"], strict=True):
            assert_value(*pair, "")


def test_the_gym_wrapper_is_transparent(tmp_path):
    env = GymRecorder(Counter(), tmp_path)
    assert isinstance(env, gymnasium.Wrapper) and isinstance(env, GymRecorder)
    outer = gymnasium.wrappers.RecordEpisodeStatistics(env)
    outer.reset(seed=1)
    with pytest.raises(rb.DataError, match="'action'"):
        outer.step(np.ones((1, 1)))
    assert env.unwrapped.total == 0  # it never reached the environment
    outer.step(np.ones(1))
    env.logger.discard()
    outer.step(np.ones(1))
    outer.reset()
    assert outer.step(np.full(1, 5.0))[4]["episode"]["r"] == 5
    with pytest.warns(UserWarning, match="not recorded"):
        outer.step(np.ones(1))
    outer.close()
    assert [e.metadata["episode_metadata"]["success"] for e in rb.open_dataset(tmp_path)] == [True]
    with GymRecorder(OldCounter(), tmp_path) as old:
        assert old.colour == "red" and old.reset().tolist() == [0]


def test_a_space_with_no_fixed_shape_is_explained(tmp_path):
    env = types.SimpleNamespace(
        observation_space=gymnasium.spaces.Sequence(Counter.action_space), action_space=Counter.action_space
    )
    with pytest.raises(rb.ConfigError, match="'observation' is declared as Sequence"):
        GymRecorder(env, tmp_path)
