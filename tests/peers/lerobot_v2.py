"""The generated episodes as a LeRobot v2.1 dataset, the version that openpi reads. It owes nothing to rlds_bridge."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from .inputs import episodes
from .port_layouts import ALL_LAYOUTS

FPS = 10
DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
COUNTERS = ("frame_index", "episode_index", "index", "task_index")


def write(folder, name):
    """Write the dataset with the layout `name` into `folder`."""
    keys = {path: key for path, key in ALL_LAYOUTS[name].steps.items() if path != "task"}
    tasks = []
    listed = []
    for number, (steps, _) in enumerate(episodes(name)):
        own_tasks = [text.decode() for text in steps["task"]]  # every step has its own
        frames = np.arange(len(own_tasks))
        columns = {path: _column(steps[path], key) for path, key in keys.items()}
        columns["timestamp"] = (frames / FPS).astype(np.float32)
        counts = (frames, np.full_like(frames, number), len(tasks) + frames, len(tasks) + frames)
        columns.update(zip(COUNTERS, counts, strict=True))
        path = folder / DATA_PATH.format(episode_chunk=0, episode_index=number)
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(_with_image_features(pa.table(columns), keys), path)
        tasks += own_tasks
        listed.append({"episode_index": number, "tasks": own_tasks, "length": len(frames)})

    features = {
        path: _feature("image" if key.holds == "colour" else key.dtype, key.shape) for path, key in keys.items()
    }
    features["timestamp"] = _feature("float32", (1,))
    features.update(dict.fromkeys(COUNTERS, _feature("int64", (1,))))
    info = {
        "codebase_version": "v2.1",
        "robot_type": None,
        "total_episodes": len(listed),
        "total_frames": len(tasks),
        "total_tasks": len(tasks),
        "total_videos": 0,
        "total_chunks": 1,
        "chunks_size": 1000,
        "fps": FPS,
        "splits": {"train": f"0:{len(listed)}"},
        "data_path": DATA_PATH,
        "video_path": None,
        "features": features,
    }
    (folder / "meta").mkdir()
    (folder / "meta/info.json").write_text(json.dumps(info))
    _write_lines(folder / "meta/episodes.jsonl", listed)
    _write_lines(folder / "meta/tasks.jsonl", [{"task_index": at, "task": task} for at, task in enumerate(tasks)])
    _write_lines(
        folder / "meta/episodes_stats.jsonl", [{"episode_index": at, "stats": {}} for at in range(len(listed))]
    )


def _feature(dtype, shape):
    return {"dtype": dtype, "shape": shape, "names": ["height", "width", "channel"] if dtype == "image" else None}


def _column(values, key):
    if key.holds == "colour":
        return [{"bytes": _png(picture), "path": "frame.png"} for picture in values]
    return values[:, 0] if key.shape == (1,) else pa.FixedSizeListArray.from_arrays(values.ravel(), key.shape[0])


def _png(picture):
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "png")
    return buffer.getvalue()


def _with_image_features(table, keys):
    """The table with the note by which Hugging Face's datasets knows its images."""
    features = {path: {"_type": "Image"} for path, key in keys.items() if key.holds == "colour"}
    return table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})


def _write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
