import contextlib
import os
import pty
import re
import shutil
import subprocess
import sys
import threading

import pytest

import rlds_bridge as rb
from support.tfds_oracle import read_with_tfds
from support.toy_data import ROOT, first_batch


def command(name, folder, *more):
    return [sys.executable, str(ROOT / "teleop_examples" / name), "--log_dir", str(folder), *more]


def successes(folder):
    return [bool(episode.metadata["episode_metadata"]["success"]) for episode in rb.open_dataset(folder)]


@contextlib.contextmanager
def running(*arguments, **options):
    with subprocess.Popen(*arguments, **options) as process:
        (watchdog := threading.Timer(120, process.kill)).start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.terminate()


@pytest.mark.parametrize("name", ["pusht.py", "dm_env_reach.py", "real_robot.py"])
def test_a_scripted_operator_records_what_then_trains(tmp_path, name):
    no_display = {key: value for key, value in os.environ.items() if key != "DISPLAY"}
    done = subprocess.run(command(name, tmp_path, "--scripted", "2"), capture_output=True, text=True, env=no_display)
    assert f"2 episodes in {tmp_path}" in done.stdout, done.stderr
    assert successes(tmp_path) == [True, True] and len(read_with_tfds(tmp_path)[0]["steps"]) == 21
    batch = first_batch(rb.Pipeline(tmp_path, cameras=[] if "dm_env" in name else ["primary"], proprio=True), 4)
    assert batch["action"].shape == (4, 1, 1, 2) and all(batch["task/language_instruction"])


def test_keys_in_a_real_terminal(tmp_path):
    keyboard, terminal = pty.openpty()

    def shown(text):
        screen = b""
        while text not in screen:
            screen += os.read(keyboard, 4096)

    with running(command("real_robot.py", tmp_path), stdin=terminal, stdout=terminal) as process:
        os.close(terminal)
        shown(b"0 saved")
        for keys, text in [(b"rrr\x1b[C", b"recording     0"), (b"S", b"start 1"), (b"\x1b[A", b"recording     1")]:
            os.write(keyboard, keys)
            shown(text)
        os.write(keyboard, b"\x1b[1;2D\x1b[1;5D\x1bOD\x1bOSq")  # Shift+Left, Ctrl+Left, Left in another mode, and F4
        shown(b"2 episodes")
        assert process.wait(60) == 0
    assert successes(tmp_path) == [True, False]


@pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool")
def test_keys_in_a_real_window(tmp_path):
    with running(
        ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "512x568x24"], stdout=subprocess.PIPE
    ) as server:
        display = {**os.environ, "DISPLAY": f":{int(server.stdout.readline())}", "SDL_VIDEODRIVER": "x11"}

        def xdotool(*arguments):
            subprocess.run(["xdotool", *arguments], env=display, check=True)

        def shows(state):
            assert any(re.match(state, line) for line in process.stdout), f"it ended before {state!r}"

        def take(key, saved_before, saved_after):
            xdotool("keydown", "Right")
            shows(f"recording +{saved_before} saved")
            xdotool("keyup", "Right", "key", *key.split())
            shows(f"move to start +{saved_after} saved")

        with running(command("pusht.py", tmp_path), env=display, stdout=subprocess.PIPE, text=True) as process:
            shows("move to start +0 saved")
            xdotool("mousemove", "100", "100")
            xdotool("key", "--delay", "150", "r", "r", "r")
            take("s", 0, 1)
            take("r r r r", 1, 2)
            take("d", 2, 2)
            take("s", 2, 3)
            xdotool("key", "u")
            shows("move to start +2 saved")
            xdotool("mousedown", "1")
            shows("recording +2 saved")
            xdotool("mouseup", "1", "key", "q")
            assert process.wait(60) == 0
    assert successes(tmp_path) == [True, False, False]
    assert read_with_tfds(tmp_path)[2]["steps"][0]["action"].tolist() == [100, 100]
