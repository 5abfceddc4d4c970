"""inspect, verify, view and the contact sheet."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import DataLoader

import rlds_bridge as rb
from rlds_bridge.cli import main
from support.lerobot_sets import FRONT, edit_info, edit_table, make, tree_bytes
from support.marked_frames import mark, read_mark, record
from support.toy_data import SHARED, ids, needs_shared, raw, write

NASTY = "</script><img src=x onerror=\"document.title='run'\">\x1b[2J\u202e"


def cli(capsys, *arguments):
    capsys.readouterr()
    code = main(list(map(str, arguments)))
    return code, "".join(capsys.readouterr()[: 1 if "--json" in arguments else 2])


def test_inspect(tmp_path, capsys):
    log, converted = record(tmp_path / "day/log"), make(tmp_path / "lerobot", val=(2,))
    about = json.loads(cli(capsys, "inspect", log, "--json")[1])
    assert (about["splits"], about["rate"], about["tasks"]["größe 0"]) == ({"train": 4}, 10, 2)
    assert about["lengths"] == {"episodes": 4, "total": 22, "min": 2, "max": 9, "mean": 5.5}
    assert about["schema"]["steps/observation/front"] == "uint8 [64, 96, 3], png"
    assert about["bytes"] == sum(path.stat().st_size for path in log.glob("*tfrecord*"))
    text = cli(capsys, "inspect", converted)[1]
    for words in (
        "lerobot-v3.0, 5 episodes (train 4, val 1)",
        "1 to 8 steps",
        "3  let go",
        "wrist = observation/images/wrist",
    ):
        assert words in text
    listed = json.loads(cli(capsys, "inspect", tmp_path, "--json")[1])["datasets"]
    assert [one["path"] for one in listed] == [str(log), str(converted), f"{converted}-rlds"]


@needs_shared
def test_published_datasets(capsys):
    assert "Recipe: built-in" in cli(capsys, "inspect", SHARED / "rlds/bridge_dataset")[1]
    assert (
        "Fault: meta/info.json: total_videos is 2"
        in cli(capsys, "inspect", SHARED / "lerobot/gr00t_pick_place_v2.0")[1]
    )
    assert cli(capsys, "verify", SHARED / "lerobot/video_v3.0", SHARED / "rlds/oxe_envlogger_clean")[0] == 0


def take(seed):
    rng, t = np.random.default_rng(seed), np.arange(30)
    seen = {"image": rng.integers(0, 256, (30, 8, 8, 3), np.uint8), "state": rng.random((30, 2), np.float32)}
    rest = {
        "is_first": t == 0,
        "is_last": t == 29,
        "timestamp": 1.7e9 + seed + t / 10,
        "language_instruction": ["go"] * 30,
    }
    return {"observation": seen, "action": rng.random((30, 4), np.float32), **rest}


@pytest.fixture
def flawed(tmp_path):
    takes = [take(seed) for seed in range(12)]
    takes[1]["observation"]["state"][7, 1] = takes[1]["action"][7, 0] = np.nan
    takes[2]["is_last"][4] = True
    takes[3]["observation"]["image"][6:20] = takes[3]["observation"]["image"][5]
    takes[4]["observation"]["image"][8:11] = 2
    takes[5]["action"][10:25] = [0, 0, 0, 1]
    takes[6]["language_instruction"][9] = " "
    takes[7]["timestamp"][12:] += 0.5
    takes[8] = {**takes[0], "timestamp": takes[8]["timestamp"]}
    takes[9]["observation"]["image"] = [*takes[9]["observation"]["image"][:29], b"\x89PNG cut short"]
    for steps in takes:
        steps["action"][:, 2] = 0
    path = rb.write_rlds(tmp_path / "flawed", map(rb.Episode, takes), name="flawed", shard_bytes=1)
    shard = path / "flawed-train.tfrecord-00010"
    shard.write_bytes(shard.read_bytes()[:-5] + b"12345")
    return path


def test_verify_names_each_flaw_with_its_episode_and_step(flawed, capsys):
    before, (code, text) = tree_bytes(flawed), cli(capsys, "verify", flawed, "--json")
    found = [(f["kind"], f["episode"], f["step"]) for f in json.loads(text)["datasets"][0]["findings"]]
    expected = [
        ("nan", 1, 7),
        ("nan", 1, 7),
        ("flags", 2, 4),
        ("frozen", 3, 6),
        ("black", 4, 8),
        ("idle", 5, 10),
        ("instruction", 6, 9),
    ]
    expected += [
        ("gap", 7, 12),
        ("duplicate", 8, None),
        ("image", 9, 29),
        ("damaged", 10, None),
        ("constant", None, None),
    ]
    assert (code, found) == (1, expected) and tree_bytes(flawed) == before
    assert "error: train episode 2, step 4: is_last is True" in cli(capsys, "verify", flawed)[1]
    ignored = [f"--ignore={kind}" for kind in ("nan", "flags", "image", "damaged")]
    assert [cli(capsys, "verify", flawed, *ignored, *more)[0] for more in ([], ["--strict"])] == [0, 1]


@pytest.mark.filterwarnings("ignore:.*does not vary")
def test_the_bad_list_serves_the_loader_convert_and_merge(flawed, tmp_path, capsys):
    cli(capsys, "verify", flawed, "--strict", "--bad-list", bad := tmp_path / "bad.json")
    moved = shutil.move(flawed, tmp_path / "moved")
    dataset = rb.TorchRLDSDataset(rb.Pipeline([raw(moved, split="train", exclude=bad)]), repeat=False)
    assert {e for _, e, _ in ids(dataset)} == {0, 11} and dataset.statistics["flawed"].num_trajectories == 2
    assert rb.convert(moved, tmp_path / "converted", fps=10, cameras="images", exclude=bad).written == 2
    assert "wrote 2 " in cli(capsys, "merge", moved, "-o", tmp_path / "merged", "--exclude", bad)[1]
    assert cli(capsys, "verify", tmp_path / "converted", tmp_path / "merged", "--strict", "--ignore=constant")[0] == 0
    with pytest.raises(rb.ConfigError, match="is about"):
        rb.merge([write(tmp_path)], tmp_path / "other", exclude=bad)


def test_verify_checks_lerobots_pointers_and_counts(tmp_path, capsys):
    root = make(tmp_path / "set")
    edit_table(root / "meta/episodes/chunk-000/file-000.parquet", f"videos/{FRONT}/from_timestamp", 2, 1.0)
    code, text = cli(capsys, "verify", root, "--bad-list", bad := tmp_path / "bad.json")
    assert code == 1 and "train episode 2, all steps" in text and "8 rows, but" in text and "has 4 frames" in text
    assert (
        len(rb.LeRobotStream(root, exclude=bad)) == 10 and rb.merge([root], tmp_path / "out", exclude=bad).written == 3
    )
    edit_info(root, total_frames=3)
    assert "total_frames is 3, but there are 18" in cli(capsys, "verify", root)[1]


def test_a_datasets_text_stays_text_in_the_terminal_and_the_card(tmp_path, capsys):
    steps = {"action": np.ones(2), "language_instruction": [NASTY] * 2, f"{NASTY}\r<b>": np.ones((2, 0))}
    schema = {
        "action": rb.TensorSpec(),
        "language_instruction": rb.TextSpec(),
        f"{NASTY}\r<b>": rb.TensorSpec((None,), encoding="bytes"),
    }
    path = rb.write_rlds(tmp_path / "nasty", [rb.Episode(steps)], name="nasty", schema=rb.Schema(schema))
    for text in (cli(capsys, "inspect", path)[1], cli(capsys, "convert", path, tmp_path / "out", "--fps=1")[1]):
        assert "\\x1b[2J\\u202e" in text and "\x1b" not in text
    marked_up = [line for line in (tmp_path / "out/README.md").read_text().splitlines() if "<" in line]
    assert marked_up and all(line.startswith("    ") for line in marked_up)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on the PATH")
def test_the_page_in_a_real_browser(tmp_path, capsys):
    from playwright.sync_api import expect, sync_playwright

    stored = rb.open_dataset(record(tmp_path / "log", with_depth=True))
    episodes = [rb.Episode({**e.steps, "language_instruction": [NASTY] * len(e)}, e.metadata) for e in stored]
    path = rb.write_rlds(tmp_path / "set", episodes, name="set", schema=stored.schema, shard_bytes=1)
    (path / "set-train.tfrecord-00001").write_bytes(b"lost")
    assert "4 of 4 episodes" in cli(capsys, "view", path, "-o", tmp_path / "page.html")[1]
    with sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("pageerror", events.append)
        page.on("request", lambda request: request.url.startswith("http") and events.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())

        def marks():
            sources = [page.get_by_alt_text(f"observation/{name}").get_attribute("src") for name in ("front", "wrist")]
            return [read_mark(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))) for source in sources]

        assert marks() == [mark(3, 0), mark(3, 0, 1)] and page.inner_text("#task") == NASTY
        page.get_by_text("train episode 2").click()
        expect(page.locator("#position")).to_have_text("step 0 of 9")
        page.fill("#scrubber", "5")
        page.keyboard.press("ArrowRight")
        expect(page.locator("#position")).to_have_text("step 6 of 9")
        assert marks() == [mark(2, 6), mark(2, 6, 1)] and "joints_1: 6" in page.inner_text("#plots")
        page.click("#play")
        expect(page.locator("#position")).to_have_text("step 8 of 9")
        assert marks()[0] == mark(2, 8) and page.locator("img").first.evaluate(
            "image => image.decode().then(() => image.naturalWidth)"
        )
        page.get_by_text("train episode 1").click()
        expect(page.locator("#task")).to_contain_text("truncated")
        assert page.title() == "set" and not events


def test_a_contact_sheet_shows_the_window_the_goal_and_the_masks(tmp_path):
    pipeline = rb.Pipeline([write(tmp_path)], window=2, horizon=4, goal=rb.Goal())
    batch = next(iter(DataLoader(rb.TorchRLDSDataset(pipeline, shuffle=False), 5)))
    rb.contact_sheet(batch, tmp_path / "sheet.png")
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))

    def tile(row, column):
        return sheet[38 + 150 * row :, 6 + 134 * column :][:128, :128]

    assert [tile(3, column)[10, 90].tolist() for column in range(3)] == [
        [1, t, 100] for t in (2, 3, batch["task"]["timestep"][3])
    ]
    assert [tile(0, column)[0, 60, 0] > 200 for column in range(2)] == [True, False]  # a red frame before the start
    assert (tile(4, 3)[16::32, 5, 1] > 100).tolist() == [True, False, False, False]
    with pytest.raises(rb.ConfigError, match="single sample"):
        rb.contact_sheet(next(iter(rb.TorchRLDSDataset(pipeline))))
