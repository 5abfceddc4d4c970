"""`download` against its three targets: a bare copy, bare resizing, and memory at ten times the size.

    python benchmarks/download.py CORPUS

CORPUS is what corpus.py writes. The server is rclone's, on loopback. Times are the least of interleaved runs.
"""

import argparse
import itertools
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import rlds_bridge as rb
from measuring import machine, measure, peak_megabytes, row, serve
from object_store import has_rclone, serving
from rlds_bridge.core import codecs
from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.images import png
from rlds_bridge.images.resize import resize_into
from rlds_bridge.storage.writing import sync_tree

_SIDE = 256
_RAW = rb.ImageSpec((480, 640, 3), "uint8", "png")
_RESIZED = rb.ImageSpec((_SIDE, _SIDE, 3), "uint8", "jpeg")


def write_raw(corpus: Path, folder: Path) -> list[bytes]:
    """A dataset of 640x480 PNGs, as raw OXE has them, in 8 shards. Gives all its images."""
    frames = rb.open_dataset(corpus / "bridge_dataset")[0].steps["observation"]["image_0"]
    some = [codecs.encode(_RAW, rb.resize_image(frame, (480, 640))) for frame in itertools.islice(frames, 16)]
    images = some * 2
    episode = rb.Episode({"observation": {"image": images}, "action": np.zeros((32, 7), np.float32)})
    schema = rb.Schema({"observation": {"image": _RAW}, "action": rb.TensorSpec((7,))})
    rb.write_rlds(folder, [episode] * 24, name="raw", schema=schema, shard_bytes=3 * sum(map(len, images)))
    return images * 24


def repeat(source: Path, folder: Path, times: int) -> None:
    """The dataset with each shard `times` over, as hard links."""
    folder.mkdir(parents=True)
    shutil.copy(source / "features.json", folder)
    info = json.loads((source / "dataset_info.json").read_text())
    info["splits"][0]["shardLengths"] *= times
    (folder / "dataset_info.json").write_text(json.dumps(info))
    for number, shard in enumerate(sorted(source.glob("*.tfrecord-*")) * times):
        os.link(shard, folder / f"raw-train.tfrecord-{number:05d}")


def resize_alone(images: list[bytes]) -> None:
    """Decode, resize and encode images that are in memory, with the same kernels, on all cores."""

    def work(data: bytes) -> bytes:
        pixels = png.decode_into(data, np.empty(480 * 640 * 3, np.uint8))
        assert pixels is not None
        out = np.empty((_SIDE, _SIDE, 3), np.uint8)
        resize_into(pixels, out)
        return codecs.encode(_RESIZED, out)

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(work, images))


def least_times(ways: dict[str, Callable[[], object]], out: Path, runs: int) -> dict[str, tuple[float, float]]:
    """For each way, its least seconds by the clock and of this process's CPU."""
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in ways}
    for _ in range(runs):
        for name, work in ways.items():
            clock = time.perf_counter()
            cpu = time.process_time()
            work()
            times[name].append((time.perf_counter() - clock, time.process_time() - cpu))
            shutil.rmtree(out, ignore_errors=True)
    return {name: (min(clock for clock, _ in own), min(cpu for _, cpu in own)) for name, own in times.items()}


def show(times: dict[str, tuple[float, float]]) -> None:
    """Print each way against the first."""
    first_clock, first_cpu = next(iter(times.values()))
    for name, (clock, cpu) in times.items():
        row(name, f"{clock:.2f} s", f"{clock / first_clock:.2f}x; CPU {cpu:.2f} s, {cpu / first_cpu:.2f}x")


def peak(dataset: str, out: str, resize: int | None) -> float:
    """The peak memory of one download, with its index. Four workers or fewer are threads of this process."""
    rb.download(dataset, out, source="s3://bucket", resize=resize, workers=min(4, usable_cores()))
    shutil.rmtree(out)
    return peak_megabytes()


def main() -> None:
    import fsspec

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--no-memory", action="store_true", help="leave out the downloads at ten times the size")
    options = parser.parse_args()
    if not has_rclone():
        raise SystemExit("This needs rclone 1.65 or later on the path.")
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RLDS_BRIDGE_CACHE"] = f"{folder}/cache"
        bucket = Path(folder, "served/bucket")
        out = Path(folder, "out")
        images = write_raw(options.corpus, bucket / "raw/1.0.0")
        repeat(bucket / "raw/1.0.0", bucket / "fourfold/1.0.0", 4)
        repeat(bucket / "raw/1.0.0", bucket / "tenfold/1.0.0", 10)
        print(f"{len(images)} PNGs of 640x480, {sum(map(len, images)) / 1e6:.0f} MB; four times that for plain copies")

        def bare_copy() -> None:
            fsspec.filesystem("s3", use_listings_cache=False).get("bucket/fourfold", str(out), recursive=True)

        def synced_copy() -> None:
            bare_copy()
            sync_tree(out)

        def ours(resize: int | None, index: bool) -> Callable[[], object]:
            name = "raw" if resize else "fourfold"
            return lambda: rb.download(name, out, source="s3://bucket", resize=resize, index=index)

        with serving(bucket.parent):
            plain = {
                "fsspec's bare copy": bare_copy,
                "  and then fsync": synced_copy,
                "download --no-index (target: 1.15x)": ours(None, index=False),
                "download": ours(None, index=True),
            }
            show(least_times(plain, out, options.runs))
            resizing = {
                "decoding, resizing and encoding alone": lambda: resize_alone(images),
                "download --resize 256 --no-index (target: 1.25x)": ours(_SIDE, index=False),
                "download --resize 256": ours(_SIDE, index=True),
            }
            show(least_times(resizing, out, options.runs))
            for resize in () if options.no_memory else (None, _SIDE):
                megabytes = measure("download.py", "peak", dataset="tenfold", out=out, resize=resize)
                row(f"peak memory at ten times the size{', resizing' if resize else ''}", f"{megabytes:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("{"):
        serve({"peak": peak})
    else:
        os.environ["TQDM_DISABLE"] = "1"
        main()
