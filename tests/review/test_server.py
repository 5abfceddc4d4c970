"""`view --serve`, as a real process and in a real browser."""

import base64
import contextlib
import http.client
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from PIL import Image

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.formats.registry import open_reader
from rlds_bridge.review.server import ViewerServer
from rlds_bridge.review.session import Review
from support.lerobot_sets import make
from support.marked_frames import mark, read_mark, record

NASTY = "</script><img src=x onerror=alert(1)> größe"


@contextlib.contextmanager
def served(root, *more):
    command = [sys.executable, "-m", "rlds_bridge", "view", root, "--serve", "--port", "0", *more]
    no_screen = {key: value for key, value in os.environ.items() if "DISPLAY" not in key}
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=no_screen) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.send_signal(signal.SIGKILL)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    errors = []
    page = browser.new_page(viewport={"width": 1024, "height": 600})
    page.on("pageerror", errors.append)
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert not errors


def has(page, selector, text):
    from playwright.sync_api import expect

    expect(page.locator(selector).first).to_contain_text(text)


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def shown_mark(page, camera):
    source = page.locator(f'img[alt="{camera}"]:not(.waiting)').get_attribute("src")
    return read_mark(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))))


def test_an_operator_reviews_with_the_keyboard_alone(page, tmp_path):
    log = record(tmp_path / "log", (5, 3, 40, 4), with_depth=True)
    with served(log) as (_, url):
        page.goto(url)
        has(page, "#heading", "train episode 0")
        press(page, "f ArrowDown b ArrowDown ArrowRight ArrowRight i Shift+ArrowRight Shift+ArrowRight o")
        has(page, "#heading", "keep 2 to 22")
        assert shown_mark(page, "observation/front") == mark(2, 22)
        press(page, "j s b x s t")
        page.keyboard.type(NASTY)
        press(page, "Enter")
        has(page, "#task", NASTY)
        has(page, "#saved", "Saved")
    with served(log) as (_, url):
        page.goto(url)
        has(page, "#episodes button:nth-child(2)", "marked bad")
        has(page, "#episodes button:nth-child(4)", NASTY)
        with pytest.warns(UserWarning, match="also corrects 3 episodes"):
            assert rb.merge(log, tmp_path / "merged", exclude=log / "marks.json").written == 3
        assert main(["edit", str(log), "--marks"]) == 0
        has(page, "#count", "3 of 3 episodes")
    first, trimmed, last = rb.open_dataset(log)
    assert [episode.metadata["episode_metadata"]["success"] for episode in (first, trimmed, last)] == [
        False,
        True,
        True,
    ]
    assert [read_mark(image) for image in trimmed.steps["observation"]["front"]] == [mark(2, t) for t in range(2, 23)]
    assert set(last.steps["language_instruction"]) == {NASTY.encode()}


def test_the_list_the_plots_and_the_place(page, tmp_path):
    def episode(number):
        action = np.float32([[0, t + number] for t in range(30)])
        action[10, 1] = np.nan if number == 250 else 0
        steps = {
            "action": action,
            "depth": np.arange(30 * 32 * 32, dtype=np.uint16).reshape(30, 32, 32),
            "still": np.zeros(30),
        }
        return rb.Episode({**steps, "task": ["wipe" if number % 50 else "stack"] * 30}, {"success": number == 50})

    root = rb.write_rlds(tmp_path / "set", map(episode, range(300)), name="set", rate=10)
    rb.edit(root, names={"action": ["pan", "lift"]})
    with served(root) as (_, url):
        page.goto(url)
        press(page, "/ s t a c k")
        has(page, "#count", "6 of 300 episodes")
        has(page, "#episodes button:nth-child(2)", "train episode 50 · 30 stepsstack")
        has(page, "#episodes button:nth-child(2) .success", "success")
        press(page, "Enter PageDown ArrowRight")
        has(page, "#findings", "Step 10: action holds NaN")
        has(page, "#episodes button:nth-child(6)", "nan")
        has(page, "#plots", "pan: 0lift: 251")
        action, still = page.locator("#plots svg").all()
        assert action.locator("text").all_text_contents() == ["0", "140", "279", "0 s", "1.5 s", "2.9 s"]
        assert action.locator("path").last.get_attribute("d").count("M") == 2
        assert still.locator("path").get_attribute("d").split()[1].startswith("52.0")  # in the middle
        assert page.locator('img[alt="depth"]:not(.waiting)').evaluate(
            "image => image.decode().then(() => image.width)"
        )
        for selector in ("#cameras img", "#scrubber", "#failure", "#plots svg", "footer"):
            box = page.locator(selector).first.bounding_box()
            assert box["x"] + box["width"] <= 1024 and box["y"] + box["height"] <= 600 and box["height"] > 10, selector
        page.wait_for_url(re.compile("episode=250&step=1"))
        page.reload()
        has(page, "#heading", "train episode 250")
        has(page, "#position", "step 1 of 30")
        assert page.input_value("#filter") == "stack"


def test_video_plays_and_a_mark_that_is_not_saved_says_so(page, tmp_path):
    with served(make(tmp_path / "set", (3, 20), fps=50)) as (process, url):
        page.goto(url)
        has(page, "#heading", "train episode 0")
        press(page, "ArrowDown Space")
        has(page, "#position", "step 19 of 20")
        assert shown_mark(page, "observation/images/front") == mark(1, 19)
        process.kill()
        process.wait()
        press(page, "b")
        has(page, "#alert", "NOT saved")


@contextlib.contextmanager
def in_a_thread(root):
    with (
        contextlib.closing(Review(open_reader(root), root / "marks.json", False)) as review,
        ViewerServer(review, 0) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def ask(server, path, body=None, **headers):
    headers = {"Content-Type": "application/json"} | {name.replace("_", "-"): own for name, own in headers.items()}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.server_port)) as connection:
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def test_other_origins_and_hosts_are_refused(tmp_path):
    with in_a_thread(record(tmp_path, (2,))) as server:
        listening = [own.laddr.ip for own in psutil.Process().net_connections() if own.laddr.port == server.server_port]
        assert set(listening) == {"127.0.0.1"}
        body = {"number": 0, "id": ask(server, "/api/episode?number=0")[1]["id"], "changes": {"bad": True}}
        strangers = [{"Host": "example.org"}, {"Host": "localhost.example.org"}, {"Origin": "http://example.org"}]
        for headers in [
            *strangers,
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
            {"Sec_Fetch_Site": "cross-site"},
        ]:
            assert ask(server, "/api/update", **headers)[0] == ask(server, "/api/mark", body, **headers)[0] == 403
        assert ask(server, "/api/mark", body, Content_Type="text/plain")[0] == 400
        assert ask(server, "/../dataset_info.json")[0] == 404
        assert ask(server, "/api/episode?number=7")[0] == 400
        assert ask(server, "/api/mark", {**body, "changes": {"start": "x"}})[0] == 409
        assert not (tmp_path / "marks.json").exists()
        assert ask(server, "/api/mark", body, Host="localhost:9000", Origin="http://localhost:9000")[0] == 200


def test_a_mark_never_lands_on_the_take_that_an_edit_put_in_its_place(tmp_path):
    with in_a_thread(record(tmp_path, (2, 3))) as server:
        body = {"number": 0, "id": ask(server, "/api/episode?number=0")[1]["id"], "changes": {"bad": True}}
        rb.edit(tmp_path, delete=0)
        status, answer = ask(server, "/api/mark", body)
        assert (status, "was edited" in answer["error"]) == (409, True)


def test_no_file_of_the_users_is_replaced(tmp_path, capsys):
    log = record(tmp_path / "log", (2,))
    for name, more in (("mine.html", ["-o"]), ("mine.json", ["--serve", "--marks"])):
        (tmp_path / name).write_text('{"mine": 1}')
        assert main(["view", str(log), *more, str(tmp_path / name)]) == 1
        assert name in capsys.readouterr().err
        assert (tmp_path / name).read_text() == '{"mine": 1}'
    assert (
        main(["view", str(log), "-o", str(tmp_path / "a.html")])
        == main(["view", str(log), "-o", str(tmp_path / "a.html")])
        == 0
    )
