"""An outage, however the server words it and whenever it comes, is never kept as damage."""

import itertools
import threading

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.storage import retries
from rlds_bridge.storage.files import location
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.range_cache import RangeCache

pytestmark = pytest.mark.filterwarnings("ignore:A global shuffle", "ignore:.*does not vary")
PAGE = {"Content-Type": "text/html", "ETag": '"page"'}
ANSWERS = {
    "a page": (200, b"<html>Back soon</html>"),
    "a static page": (200, b"<html>Back soon</html>", PAGE),
    "a range of a page": (206, b"<html>Back s", {**PAGE, "Content-Range": "bytes 0-11/22"}),
    "nothing": (200, b""),
    "not found": (404, b"no backend"),
    "out of range": (416, b""),
    "forbidden": (403, b""),
}


def fail(services, answer, after, part=""):
    """Answer every request so, once `after` have been made whose path has `part`."""
    seen = itertools.count()
    began = threading.Event()

    def fault(request):
        if part in request.route and next(seen) >= after:
            began.set()
        return began.is_set() and request.send(*ANSWERS[answer])

    services.fault = fault
    return began


def toy(services, store):
    (path,) = services.root.glob("toy/**/dataset_info.json")
    return f"{services.roots[store]}/{path.parent.relative_to(services.root)}"


def indexed(url):
    return rb.TorchRLDSDataset(rb.Pipeline([rb.Source(url, split="train", skip_bad=True)]), repeat=False)


@pytest.mark.parametrize(
    ("store", "answer"), [*itertools.product(["web"], ANSWERS), *itertools.product(["s3", "gs", "hub"], ["not found"])]
)
def test_indexing_fails_and_then_finds_every_episode(services, monkeypatch, store, answer):
    monkeypatch.setattr(retries, "_ATTEMPTS", 2)
    for after in (0, 2):  # on the web, that is while the files' sizes are asked for
        began = fail(services, answer, after, "tfrecord")
        with pytest.raises(rb.BridgeError) as caught:
            indexed(toy(services, store))
        assert began.is_set() and not isinstance(caught.value, rb.DataError)
    services.fault = None
    assert len(indexed(toy(services, store))) == 19


@pytest.mark.parametrize("answer", [answer for answer in ANSWERS if answer != "forbidden"])
def test_a_short_outage_is_ridden_out(services, answer):
    episodes = rb.open_dataset(toy(services, "web"), skip_bad=True)
    left = iter(range(7))
    services.fault = lambda request: next(left, None) is not None and request.send(*ANSWERS[answer])
    assert [len(episode) for episode in episodes][:4] == [5, 3, 7, 4]
    assert next(left, None) is None


@pytest.mark.parametrize("part", ["/data/", ".mp4", "tasks", "episodes"])
@pytest.mark.parametrize("answer", ["a page", "not found"])
def test_no_file_of_a_lerobot_dataset_is_taken_for_damaged(services, monkeypatch, part, answer):
    monkeypatch.setattr(retries, "_ATTEMPTS", 2)
    url = "s3://bucket/videos"
    fail(services, answer, 0, part)
    with pytest.raises(rb.BridgeError) as caught:
        indexed(url)
    assert not isinstance(caught.value, rb.DataError)
    services.fault = None
    assert len(indexed(url)) == 7


@pytest.mark.parametrize("answer", ["a page", "not found"])
def test_neither_a_conversion_nor_a_bad_list_keeps_it(services, tmp_path, answer):
    url = toy(services, "web")
    options = {"fps": 5, "cameras": "images", "skip_bad": True, "workers": 1}
    fail(services, answer, 9, "tfrecord")
    with pytest.raises(rb.BridgeError):
        rb.convert(url, tmp_path / "converted", **options)
    fail(services, answer, 9, "tfrecord")
    assert main(["verify", url, "--bad-list", str(tmp_path / "bad.json")]) != 0
    assert not (tmp_path / "bad.json").exists()
    services.fault = None
    assert rb.convert(url, tmp_path / "converted", **options).written == 6


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[::-1])])
def test_real_damage_is_still_skipped(services, damage):
    damage(min(services.root.glob("toy/**/*train.tfrecord*")))
    with pytest.warns(UserWarning):
        far, near = (indexed(root).dropped for root in (toy(services, "web"), services.root / "toy"))
    assert far == near and far["toy"]["damaged"]


def test_a_damaged_piece_of_the_disk_cache_is_fetched_again(services, tmp_path):
    data = np.random.default_rng(0).bytes(100_000)
    (services.root / "file").write_bytes(data)
    file = PinnedFile(location(services.roots["web"]) / "file")
    cache = RangeCache(tmp_path / "pieces", 10**6)
    ranges = [(5, 0), (5, 16384), (16388, 2), (16389, 40_000), (90_000, 5)]

    def requests_of_a_read():
        services.requests.clear()
        assert cache.read(file, (5, 90_000), ranges) == [data[offset : offset + size] for offset, size in ranges]
        return len(services.requests)

    assert requests_of_a_read() and not requests_of_a_read()
    (piece,) = (tmp_path / "pieces").glob("*.piece")
    whole = piece.read_bytes()
    for damaged in (bytes(len(whole)), whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:], whole[:50]):
        piece.write_bytes(damaged)
        assert requests_of_a_read()
        requests_of_a_read()
        assert not requests_of_a_read() and piece.read_bytes() == whole
