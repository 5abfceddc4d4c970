"""Datasets named as on the Hub, through its real client."""

import shutil
import socket
import sys
from pathlib import Path

import huggingface_hub.constants
import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.storage import hub
from rlds_bridge.storage.files import local_path, location
from support.services import commit_of
from support.toy_data import assert_same


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work/data/reach").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")


def publish(services, *refs):
    """The repository lab/arm, with a copy of its own for each branch or tag."""
    root = services.root
    services.repositories["lab/arm"] = {ref: shutil.copytree(root / "videos", root / ref) for ref in refs}


def test_an_id_works_where_a_path_does(services, tmp_path, capsys):
    publish(services, "main", "v3.0")
    local = services.root / "videos"
    assert len(rb.open_dataset("lab/arm")) == 2
    assert_same(list(rb.LeRobotStream("lab/arm")), list(rb.LeRobotStream(local)))
    assert list(rb.TorchRLDSDataset(rb.Pipeline([rb.Source("lab/arm", split="train")])).statistics) == ["arm"]
    assert rb.convert("lab/arm", tmp_path / "converted").written == 2
    assert main(["verify", "lab/arm"]) == main(["inspect", "lab/data/toy"]) == 0


@pytest.mark.parametrize("name", ["lab/arm", "hf://datasets/lab/arm"])
@pytest.mark.parametrize(
    ("tags", "taken"),
    [
        (["v2.1", "v3.0", "v3.0.1", "v3.1"], "v3.0"),
        (["v2.1", "v3.0.1", "v3.0.2"], "v3.0.2"),
        (["v1.6", "v2.0", "v2.1"], "v2.1"),
        (["paper"], "main"),
    ],
)
def test_the_revision_is_the_one_that_lerobot_takes(services, name, tags, taken):
    publish(services, "main", *tags)
    assert str(location(name)) == f"hf://datasets/lab/arm@{commit_of(services.root / taken)}"
    assert str(location(f"{name}@main/meta")) == f"hf://datasets/lab/arm@{commit_of(services.root / 'main')}/meta"


def test_a_tag_says_nothing_about_what_is_not_lerobots(services):
    publish(services, "main", "v3.0")
    (services.root / "main/later.json").write_text("{}")
    assert location("hf://datasets/lab/arm/later.json").exists()
    assert commit_of(services.root / "v3.0") in str(location("hf://datasets/lab/arm/meta/stats.json"))
    services.repositories["lab/data"]["v2.0"] = services.root / "toy"
    assert commit_of(services.root) in str(location("lab/data"))


def test_a_push_during_the_run_changes_nothing(services):
    publish(services, "main")
    before = rb.open_dataset("lab/arm")
    services.repositories["lab/arm"]["main"] = services.root / "data-that-is-gone"
    assert len(before[1]) == len(rb.open_dataset("lab/arm")[1]) == 4


def test_what_is_local_never_reaches_the_hub(services):
    Path("lab/data").mkdir(parents=True)
    for path in ("lab/data", "lab/data/toy", "./lab/arm", "../arm", "arm", "~/arm", Path("lab/arm"), "out/stats.json"):
        assert isinstance(location(path), Path)
    assert local_path("lab/arm") == Path.cwd() / "lab/arm"
    assert not services.requests


def test_a_mistyped_path_gets_both_explanations_from_one_request(services):
    with pytest.raises(rb.DataError, match="Did you mean 'reach'.*The Hub has no dataset data/raech, or it is private"):
        rb.open_dataset("data/raech")
    with pytest.raises(rb.DataError, match="data/raech/b is not a folder"):
        rb.TorchRLDSDataset(rb.Pipeline(["data/raech/a", "data/raech/b"]))
    assert len(services.requests) == 1


@pytest.mark.parametrize("hub_is", ["down", "silent", "failing", "not installed"])
def test_a_mistyped_path_is_explained_without_the_hub(services, hub_is):
    services.fault = lambda request: request.send(503)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.MonkeyPatch.context() as monkeypatch:
        if hub_is == "not installed":
            monkeypatch.setitem(sys.modules, "huggingface_hub", None)
        elif hub_is != "failing":
            port = silent.getsockname()[1] if hub_is == "silent" else 1
            monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{port}")
            monkeypatch.setattr(hub, "_LOOK_UP_SECONDS", 0.1)
        reason = 'the extra "hf"' if hub_is == "not installed" else "The Hub could not be asked"
        with pytest.raises(rb.DataError, match=f"(?s)Did you mean 'reach'.*{reason}"):
            rb.open_dataset("data/raech")
    assert len(services.requests) == (hub_is == "failing")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf://datasets/lab/dta", "no dataset lab/dta, or it is private"),
        ("lab/data@v9", "no revision lab/data@v9"),
        ("lab/data/toi", "Did you mean 'toy'"),
        ("lab/data", "holds some. Name one of: .*/toy"),
    ],
)
def test_mistakes_are_named_at_once(services, name, message):
    with pytest.raises(rb.DataError, match=message):
        rb.open_dataset(name)
    assert len(services.requests) < 20


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("closed", ["/", "/resolve/"])
def test_a_gated_dataset_says_so_at_once(services, status, closed):
    def gate(request):
        return closed in request.route and request.send(status, {"error": "Gated."}, {"X-Error-Code": "GatedRepo"})

    services.fault = gate
    with pytest.raises(rb.ConfigError, match="is refused.*accept its terms"):
        rb.open_dataset("lab/data/videos")
    assert sum(closed in request for request in services.requests) == 1


def test_large_files_are_followed_to_where_the_hub_keeps_them(services):
    def redirect(request):
        _, is_file, name = request.route.partition("/resolve/")
        if is_file and name.endswith((".mp4", ".parquet")):
            request.send(302, b"", {"Location": f"{services.url}/web/main/{name.partition('/')[2]}"})
            return True
        return False

    publish(services, "main")
    services.fault = redirect
    assert_same(list(rb.LeRobotStream("lab/arm")), list(rb.LeRobotStream(services.root / "videos")))
    assert any(request.startswith("GET /web/main/videos") for request in services.requests)
