"""Teleoperate a dm_env environment from the terminal: move a point onto a target."""

import contextlib
import time
from typing import Any

import dm_env
import numpy as np
from dm_env import specs

from operators import apply_key, direction, keyboard, parse_options
from rlds_logger import DmEnvRecorder

RATE = 10


class Reach(dm_env.Environment):  # type: ignore[misc]
    """A toy environment, in the place of yours, such as a dm_control task."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def reset(self) -> dm_env.TimeStep:
        self._position = self._rng.uniform(-1, 1, 2)
        self._target = self._rng.uniform(-1, 1, 2)
        return dm_env.restart(self._observation())

    def step(self, action: Any) -> dm_env.TimeStep:
        self._position = self._position + 0.05 * action
        if np.linalg.norm(self._position - self._target) < 0.06:
            return dm_env.termination(1.0, self._observation())
        return dm_env.transition(0.0, self._observation())

    def observation_spec(self) -> Any:
        return {"position": specs.Array((2,), float), "target": specs.Array((2,), float)}

    def action_spec(self) -> Any:
        return specs.BoundedArray((2,), np.float32, -1, 1)

    def _observation(self) -> dict[str, Any]:
        return {"position": self._position, "target": self._target}


def main() -> None:
    options = parse_options(__doc__)
    with (
        keyboard(options.scripted) as ticks,
        DmEnvRecorder(Reach(), options.log_dir, "reach", rate=RATE, instruction="reach the target") as env,
        contextlib.suppress(KeyboardInterrupt),
    ):
        time_step = env.reset()
        for keys in ticks:
            for key in keys:
                if apply_key(key, env.logger):
                    time_step = env.reset()
            if "q" in keys:
                break
            action = direction(keys)
            if action.any():
                time_step = env.step(action)
                if time_step.last():  # the target is reached
                    env.logger.end_episode(success=True)
                    time_step = env.reset()
            if options.scripted is None:
                to_go = time_step.observation["target"] - time_step.observation["position"]
                print(f"\r{env.logger.episodes} saved, to go: {to_go[0]:+.2f} right, {to_go[1]:+.2f} down ", end="")
                time.sleep(1 / RATE)
    print(f"{env.logger.episodes} episodes in {options.log_dir}")


if __name__ == "__main__":
    main()
