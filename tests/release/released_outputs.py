"""The conversions and merges that are pinned, and what is compared of their results."""

import io
import json

import av
import numpy as np
import pyarrow.parquet as pq
from PIL import Image
from released_batches import own_recipe

import rlds_bridge as rb

OUTPUTS = {
    "to_v3.0": lambda data, out: rb.convert(data / "arm", out, fps=10, workers=1),
    "to_v2.1": lambda data, out: rb.convert(
        data / "arm", out, fps=7.5, format="lerobot-v2.1", cameras="h264", workers=1
    ),
    "to_images": lambda data, out: rb.convert(
        data / "arm", out, recipe=own_recipe(), cameras="images", split="train", task="wave", workers=1
    ),
    "to_raw": lambda data, out: rb.convert(
        data / "arm",
        out,
        fps=10,
        raw=True,
        cameras="images",
        episodes=[0, 1, 2],
        success_only=True,
        rename={"observation/depth": None, "observation/state": "joints"},
        workers=1,
    ),
    "recording_to_v3.0": lambda data, out: rb.convert(data / "recording", out, cameras="images", workers=1),
    "video_to_rlds": lambda data, out: rb.convert(data / "lerobot_video", out, name="back", workers=1),
    "images_to_rlds": lambda data, out: rb.convert(data / "lerobot_images", out, name="back", workers=1),
    "rlds_to_lerobot_again": lambda data, out: rb.convert(data / "round_trip", out, cameras="images", workers=1),
    "merge_lerobot": lambda data, out: rb.merge([data / "lerobot_video"] * 2, out, drop=["observation.state"]),
    "merge_to_v2.1": lambda data, out: rb.merge(
        [data / "lerobot_video"], out, format="lerobot-v2.1", drop=["observation.images.depth"]
    ),
    "merge_from_v2.1": lambda data, out: rb.merge([data / "lerobot_images"] * 2, out),
    "merge_rlds": lambda data, out: rb.merge([data / "cart"] * 2, out, rename={"observation/state": "observation/x"}),
    "merge_recordings": lambda data, out: rb.merge([data / "recording"] * 2, out, name="both"),
}
NEWLY_ENCODED = ("to_v3.0", "to_v2.1", "video_to_rlds")


def episodes(folder):
    """Everything that `open_dataset` gives."""
    return list(rb.open_dataset(folder, "all"))


def outcome(report, folder):
    """A report and its dataset, without paths, hashes of code, sizes in bytes or the wording of messages."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    found = {
        "counts": [report.read, report.written, len(report.skipped), getattr(report, "frames", None)],
        "files": {path.relative_to(folder).as_posix(): _content(path) for path in files},
    }
    if (folder / "dataset_info.json").exists():
        found["episodes"] = episodes(folder)
    return found


def _content(path):
    if path.suffix == ".mp4":
        with av.open(str(path)) as video:
            frames = list(video.decode(video=0))
        pixels = np.stack([frame.to_ndarray(format="rgb24") for frame in frames])
        return {"times": [frame.time for frame in frames], "frames": pixels}
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        return [[field.name, str(field.type), _column(table[field.name].to_pylist())] for field in table.schema]
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_text().splitlines()]
    if path.suffix != ".json":
        return None
    content = json.loads(path.read_text())
    if path.name == "rlds_bridge.json":
        kept = {key: content[key] for key in ("version", "name", "split", "fps", "rename") if key in content}
        return kept | {key: len(content[key]) for key in ("merged", "skipped") if key in content}
    if path.name == "dataset_info.json":
        for split in content["splits"]:
            del split["numBytes"]
    return content


def _column(values):
    if isinstance(values[0], dict) and "bytes" in values[0]:
        return np.stack([np.asarray(Image.open(io.BytesIO(value["bytes"]))) for value in values])
    return values
