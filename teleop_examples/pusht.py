"""Teleoperate the PushT simulator in a window, with the arrows or by dragging the mouse."""

import os
from collections.abc import Iterator
from typing import Any

import gym_pusht  # noqa: F401  (registers the environment)
import gymnasium
import numpy as np
import pygame

from operators import HELP, apply_key, direction, parse_options, scripted_keys
from rlds_logger import GymRecorder

RATE = 10
SIDE = 512  # of the scene, in pixels
STATUS_HEIGHT = 56
PIXELS_PER_STEP = 12


def main() -> None:
    options = parse_options(__doc__)
    if options.scripted is not None:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    sizes: dict[str, Any] = {"visualization_width": SIDE, "visualization_height": SIDE}
    simulator = gymnasium.make("gym_pusht/PushT-v0", obs_type="pixels_agent_pos", max_episode_steps=3000, **sizes)
    env = GymRecorder(simulator, options.log_dir, "pusht", rate=RATE, instruction="push the T onto the target")
    pygame.display.init()
    pygame.font.init()
    if options.scripted is None and pygame.display.get_driver() in ("dummy", "offscreen"):
        raise SystemExit("There is no display to open a window on. Pass --scripted N to run without one.")
    window = pygame.display.set_mode((SIDE, SIDE + STATUS_HEIGHT))
    clock = pygame.time.Clock()
    try:
        target = env.reset()[0]["agent_pos"]
        moved = False
        for keys in window_keys() if options.scripted is None else scripted_keys(options.scripted):
            for key in keys:
                if apply_key(key, env.logger):
                    target = env.reset()[0]["agent_pos"]
                    moved = False
            if "q" in keys:
                break
            dragging = pygame.mouse.get_pressed()[0]
            move = PIXELS_PER_STEP * direction(keys)
            target = np.clip(pygame.mouse.get_pos() if dragging else target + move, 0, SIDE)
            # Recording starts with the first move, so that resets in a row leave no idle episodes.
            if dragging or move.any():
                moved = True
            if moved:
                _, _, terminated, truncated, _ = env.step(target.astype(np.float32))
                if terminated or truncated:
                    target = env.reset()[0]["agent_pos"]
                    moved = False
            draw(window, simulator.render(), env.logger.episodes, moved)
            clock.tick(RATE if options.scripted is None else 200)
    except KeyboardInterrupt:
        pass
    finally:
        env.close()
    print(f"{env.logger.episodes} episodes in {options.log_dir}")


def window_keys() -> Iterator[list[str]]:
    """The keys of each tick: those just pressed, and the arrows that are down. Closing the window counts as Q."""
    arrows = (pygame.K_LEFT, pygame.K_RIGHT, pygame.K_UP, pygame.K_DOWN)
    while True:
        events = pygame.event.get()
        keys = [event.key for event in events if event.type == pygame.KEYDOWN]
        keys += [pygame.K_q for event in events if event.type == pygame.QUIT]
        keys += [key for key in arrows if pygame.key.get_pressed()[key]]
        yield [pygame.key.name(key) for key in keys]


def draw(window: pygame.Surface, scene: Any, episodes: int, recording: bool) -> None:
    """Show the scene above a status bar, and print the status when it changes."""
    window.fill("gray12")
    window.blit(pygame.surfarray.make_surface(scene.swapaxes(0, 1)), (0, 0))
    state = f"{'recording' if recording else 'move to start'}   {episodes} saved"
    pygame.draw.circle(window, "red" if recording else "gray50", (18, SIDE + 17), 7)
    window.blit(pygame.font.Font(None, 26).render(state, True, "white"), (34, SIDE + 8))
    window.blit(pygame.font.Font(None, 20).render(HELP, True, "gray70"), (10, SIDE + 35))
    if pygame.display.get_caption()[0] != f"PushT: {state}":
        pygame.display.set_caption(f"PushT: {state}")
        print(state, flush=True)
    pygame.display.flip()


if __name__ == "__main__":
    main()
