"""LeRobot datasets with marked frames, and a reader of them that shares no code with ours."""

import json
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rlds_bridge as rb
from support.marked_frames import mark, picture, read_mark, state, task

FRONT, WRIST = "observation.images.front", "observation.images.wrist"


def make(folder, lengths=(5, 1, 8, 4), first=0, *, camera="front", width=3, val=(), fps=10, **options):
    def episode(e, length):
        steps = range(length)
        images = {
            camera: [picture(mark(e, t)) for t in steps],
            "wrist": [picture(mark(e, t, 1), (64, 64)) for t in steps],
        }
        values = {
            "observation": {**images, "state": np.array([state(e, t) for t in steps])},
            "action": np.array([np.resize(-state(e, t), width) - 1 for t in steps]),
            "exact": np.array(steps) / 3,
            "language_instruction": [task(e, t) for t in steps],
        }
        return rb.Episode(values, {"success": e % 2 == 0, "who": f"desk {e}"})

    folder = Path(folder)
    splits = {"train": [episode(*pair) for pair in enumerate(lengths, first)]}
    splits |= {"val": [episode(*pair) for pair in enumerate(val, first + len(lengths))]} if val else {}
    source = rb.write_rlds(folder.with_name(f"{folder.name}-rlds"), splits, name="marked")
    rb.convert(source, folder, fps=fps, **{"cameras": "h264", **options})
    return folder


def meta(root, name="info"):
    return json.loads((root / f"meta/{name}.json").read_text())


def edit_info(root, **changes):
    (root / "meta/info.json").write_text(json.dumps({**meta(root), **changes}))


def edit_table(path, column, row, value):
    table = pq.read_table(path)
    values = table[column].to_pylist()
    values[row] = value
    at = table.column_names.index(column)
    pq.write_table(table.set_column(at, table.field(at), pa.array(values, table.field(at).type)), path)


def rows_by_pointers(root):
    """Each row of a v3.0 dataset, found as LeRobot finds it, with the id in each video frame and the task's text."""
    info, found = meta(root), []
    tasks = {row["task_index"]: row["task"] for row in pq.read_table(root / "meta/tasks.parquet").to_pylist()}
    cameras = [name for name, feature in info["features"].items() if feature["dtype"] == "video"]
    for path in sorted(root.glob("meta/episodes/*/*.parquet")):
        for entry in pq.read_table(path).to_pylist():

            def place(group, entry=entry):
                return {key: entry[f"{group}/{key}"] for key in ("chunk_index", "file_index")}

            table = pq.read_table(root / info["data_path"].format(**place("data"))).to_pylist()
            rows = [row for row in table if entry["dataset_from_index"] <= row["index"] < entry["dataset_to_index"]]
            assert len(rows) == entry["length"] and {row["episode_index"] for row in rows} == {entry["episode_index"]}
            for name in cameras:
                with av.open(str(root / info["video_path"].format(video_key=name, **place(f"videos/{name}")))) as video:
                    frames = list(video.decode(video=0))
                for row in rows:
                    seconds = entry[f"videos/{name}/from_timestamp"] + row["timestamp"]
                    (frame,) = [frame for frame in frames if abs(frame.time - seconds) < 1e-4]
                    row[name] = read_mark(frame.to_ndarray(format="rgb24"))
            found += [{**row, "task": tasks[row["task_index"]]} for row in rows]
    return found


def tree_bytes(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}
