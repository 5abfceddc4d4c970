"""A control loop for a real arm with two cameras. Replace `Arm` and `Camera` with your drivers."""

import contextlib
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from operators import apply_key, direction, keyboard, parse_options
from rlds_logger import EpisodeLogger

RATE = 30


class Arm:
    """A stand-in for an arm, which moves in a plane."""

    def home(self) -> None:
        self.position = np.zeros(2, np.float32)

    def move_by(self, delta: NDArray[np.float32]) -> None:
        self.position = (self.position + delta).clip(-0.4, 0.4)


class Camera:
    """A stand-in for a camera, which draws the arm. Like real drivers it reuses its buffer; the logger copies."""

    def __init__(self, arm: Arm, background: int) -> None:
        self._arm = arm
        self._background = background
        self._frame = np.empty((240, 320, 3), np.uint8)

    def read(self) -> NDArray[np.uint8]:
        x, y = ((self._arm.position + 0.5) * (320, 240)).astype(int)
        self._frame[:] = self._background
        self._frame[y - 8 : y + 8, x - 8 : x + 8] = (230, 120, 20)
        return self._frame


def main() -> None:
    options = parse_options(__doc__)
    arm = Arm()
    cameras = {"image": Camera(arm, 200), "wrist_image": Camera(arm, 60)}

    def observe() -> dict[str, Any]:
        return {"position": arm.position, **{name: camera.read() for name, camera in cameras.items()}}

    with (
        keyboard(options.scripted) as ticks,
        EpisodeLogger(options.log_dir, "arm", rate=RATE, instruction="move the arm") as logger,
        contextlib.suppress(KeyboardInterrupt),  # leaving the block saves the open episode
    ):
        arm.home()
        deadline = time.monotonic()
        for keys in ticks:
            for key in keys:
                if apply_key(key, logger):
                    logger.end_episode()
                    arm.home()
            if "q" in keys:
                break
            action = 0.02 * direction(keys)
            if not logger.recording and action.any():  # an episode starts with the operator's first move
                logger.reset(observe())
            arm.move_by(action)
            deadline = max(deadline + 1 / RATE, time.monotonic())
            time.sleep(max(0, deadline - time.monotonic()))
            if logger.recording:
                logger.step(action, observe())
            if options.scripted is None:
                status = "recording" if logger.recording else "move to start"
                print(f"\r{status:13} {logger.episodes} saved ", end="")
    print(f"{logger.episodes} episodes in {options.log_dir}")


if __name__ == "__main__":
    main()
