"""LeRobot datasets as converters and people leave them: a plain draft, and the changes that they make to it.

Nothing here uses our writer. Row `t` of episode `e` has the action `[e, t]`, and frames that show `mark(e, t)`.
"""

import io
import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from support.marked_frames import mark, picture

FRONT, EXTRA = "observation.images.front", "observation.extra"
FPS = 10
TASKS = ("lift the cup", "open the jar")
INDEX_COLUMNS = ("timestamp", "frame_index", "episode_index", "index", "task_index")


class Draft:
    """A dataset in memory. `steps` has each row's (episode, step)."""

    def __init__(self, version="v3.0", lengths=(3, 5, 4), video=True):
        self.is_v3 = version == "v3.0"
        self.lengths = lengths
        self.cameras = [FRONT] if video else []
        self.steps = [(e, t) for e, length in enumerate(lengths) for t in range(length)]
        self.features = {}
        self.columns = {}
        self.add("action", "float32", [2], lambda e, t: [e, t], pa.list_(pa.float32()), names=["e", "t"])
        self.add("timestamp", "float32", [1], lambda e, t: t / FPS, pa.float32())
        self.add("frame_index", "int64", [1], lambda e, t: t)
        self.add("episode_index", "int64", [1], lambda e, t: e)
        self.add("index", "int64", [1], lambda e, t: self.steps.index((e, t)))
        self.add("task_index", "int64", [1], lambda e, t: e % 2)
        for camera in self.cameras:
            self.features[camera] = {"dtype": "video", "shape": [64, 96, 3], "names": ["height", "width", "channels"]}
        self.tasks = [{"task_index": number, "task": text} for number, text in enumerate(TASKS)]
        self.task_column = "task"
        self.lines = [self._line(e) for e in range(len(lengths))]
        place = "chunk-{chunk_index:03d}/file-{file_index:03d}"
        old = "chunk-{episode_chunk:03d}/%sepisode_{episode_index:06d}"
        self.info = {
            "codebase_version": version,
            "fps": FPS,
            "features": self.features,
            "total_episodes": len(lengths),
            "total_frames": len(self.steps),
            "total_tasks": len(TASKS),
            "chunks_size": 1000,
            "splits": {"train": f"0:{len(lengths)}"},
            "data_path": f"data/{place if self.is_v3 else old % ''}.parquet",
            "video_path": f"videos/{'{video_key}/' + place if self.is_v3 else old % '{video_key}/'}.mp4",
        }
        self.data_files = [
            "chunk-000/file-000" if self.is_v3 else f"chunk-000/episode_{e:06d}" for e in range(len(lengths))
        ]
        self.parquet_options = {}

    def add(self, name, dtype, shape, value, kind=None, **entry):
        """A feature as info.json states it, and its column, which holds `value(e, t)`."""
        self.features[name] = {"dtype": dtype, "shape": shape, "names": None, **entry}
        self.store(name, value, kind)

    def store(self, name, value, kind=None):
        self.columns[name] = pa.array([value(e, t) for e, t in self.steps], kind)

    def edit_lines(self, key, change):
        for line in self.lines:
            if key in line:
                line[key] = change(line[key])

    def write(self, root):
        table = pa.table(self.columns)
        for name in dict.fromkeys(self.data_files):
            rows = [row for row, (e, _) in enumerate(self.steps) if self.data_files[e] == name]
            pq.write_table(table.take(rows), _new(root / f"data/{name}.parquet"), **self.parquet_options)
        _new(root / "meta/info.json").write_text(json.dumps(self.info))
        for camera in self.cameras:
            for e in [None] if self.is_v3 else range(len(self.lengths)):
                name = f"{camera}/chunk-000/file-000" if self.is_v3 else f"chunk-000/{camera}/episode_{e:06d}"
                _write_video(_new(root / f"videos/{name}.mp4"), [step for step in self.steps if e in (None, step[0])])
        if self.is_v3:
            pq.write_table(pa.Table.from_pylist(self.lines), _new(root / "meta/episodes/chunk-000/file-000.parquet"))
            pq.write_table(self._tasks_table(), root / "meta/tasks.parquet")
        else:
            for name, lines in (("episodes", self.lines), ("tasks", self.tasks)):
                (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return root

    def _line(self, e):
        start = sum(self.lengths[:e])
        stop = start + self.lengths[e]
        line = {"episode_index": e, "tasks": [TASKS[e % 2]], "length": self.lengths[e]}
        if not self.is_v3:
            return line
        line |= {"data/chunk_index": 0, "data/file_index": 0, "dataset_from_index": start, "dataset_to_index": stop}
        pointers = {"chunk_index": 0, "file_index": 0, "from_timestamp": start / FPS, "to_timestamp": stop / FPS}
        return line | {f"videos/{camera}/{key}": value for camera in self.cameras for key, value in pointers.items()}

    def _tasks_table(self):
        table = pa.Table.from_pylist(self.tasks)
        table = table.rename_columns([self.task_column if name == "task" else name for name in table.column_names])
        kinds = {"task_index": ("int64", "int64"), self.task_column: ("unicode", "object")}
        columns = [
            {"name": name, "field_name": name, "pandas_type": kinds[name][0], "numpy_type": kinds[name][1]}
            for name in table.column_names
        ]
        pandas = {"index_columns": [self.task_column], "column_indexes": [], "columns": columns}
        return table.replace_schema_metadata({"pandas": json.dumps(pandas)})


def _new(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_video(path, steps):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", FPS, options={"g": "2", "bf": "0", "preset": "ultrafast"})
        stream.height = 64
        stream.width = 96
        for step in steps:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture(mark(*step)), "rgb24")))
        file.mux(stream.encode())


def image_cell(pixels, format="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format)
    return {"bytes": buffer.getvalue(), "path": "frame.png"}


def add_images(draft, stated_shape, stored_shape, dtype=np.uint8, scale=1, name="observation.images.side", **entry):
    def cell(e, t):
        return image_cell(np.full(stored_shape, scale * (10 * e + t), dtype))

    draft.add(name, "image", stated_shape, cell, **entry)


def _small_image(level):
    return image_cell(np.full((4, 6, 3), level, np.uint8))


def _without(mapping, *keys):
    for key in keys:
        mapping.pop(key, None)


def _drop_from_lines(draft, *keys):
    for line in draft.lines:
        _without(line, *keys)


def _edit_video(draft, **changes):
    for camera in draft.cameras:
        draft.features[camera] |= changes


def _spread_over_files(draft, name):
    if draft.is_v3:
        draft.data_files = [name.format(e) for e in range(len(draft.lengths))]


def _number_tasks_from_one(draft):
    if draft.is_v3:
        for line in draft.tasks:
            if "task_index" in line:
                line["task_index"] += 1


def _shift_last_video_end(draft):
    for camera in draft.cameras if draft.is_v3 else ():
        draft.lines[-1][f"videos/{camera}/to_timestamp"] = 0.0


_END = f"videos/{FRONT}/to_timestamp"
_FLOATS = pa.list_(pa.float64())
CHANGES = {
    "no splits": lambda d: _without(d.info, "splits"),
    "stale splits": lambda d: d.info.update(splits={"train": "0:50"}),
    "splits as a list": lambda d: d.info.update(splits=["train"]),
    "stale total_tasks": lambda d: d.info.update(total_tasks=9),
    "stale total_frames": lambda d: d.info.update(total_frames=99),
    "no templates": lambda d: _without(d.info, "data_path", "video_path"),
    "a wrong data_path": lambda d: d.info.update(data_path="data/train-{file_index:05d}.parquet"),
    "no chunks_size": lambda d: _without(d.info, "chunks_size"),
    "fps as a float": lambda d: d.info.update(fps=float(FPS)),
    "a version without v": lambda d: d.info.update(codebase_version=d.info["codebase_version"].lstrip("v")),
    "unknown keys": lambda d: d.info.update(author="someone", robot_type=None),
    "nested names": lambda d: d.features["action"].update(names=[["e", "t"]]),
    "names by group": lambda d: d.features["action"].update(names={"motors": ["e", "t"]}),
    "names by place": lambda d: d.features["action"].update(names={"t": 1, "e": 0}),
    "doubles for floats": lambda d: d.store("action", lambda e, t: [e, t], _FLOATS),
    "integers for floats": lambda d: d.store("action", lambda e, t: [e, t], pa.large_list(pa.int32())),
    "Arrow's name for a type": lambda d: d.add(EXTRA, "double", [2], lambda e, t: [e / 3, t], _FLOATS),
    "a matrix": lambda d: d.add(EXTRA, "int32", [2, 2], lambda e, t: [[e, t], [1, 2]], pa.list_(pa.list_(pa.int32()))),
    "numbers for flags": lambda d: d.add("next.done", "bool", [1], lambda e, t: int(t == d.lengths[e] - 1)),
    "numbers for text": lambda d: d.add("note", "string", [1], lambda e, t: t),
    "large text": lambda d: d.add("note", "large_string", [1], lambda e, t: f"step {t}", pa.large_string()),
    "a column of nulls": lambda d: d.add("unused", "float32", [1], lambda e, t: None, pa.float32()),
    "images as plain bytes": lambda d: d.add("bare", "image", [4, 6, 3], lambda e, t: _small_image(t)["bytes"]),
    "small indices": lambda d: d.store("episode_index", lambda e, t: e, pa.int32()),
    "channels first": lambda d: _edit_video(d, shape=[3, 64, 96], names=["channels", "height", "width"]),
    "the size before resizing": lambda d: _edit_video(d, shape=[480, 640, 3]),
    "width before height": lambda d: _edit_video(d, shape=[96, 64, 3]),
    "images of another size": lambda d: add_images(d, [48, 64, 3], (8, 12, 3)),
    "grey images": lambda d: add_images(d, [8, 12, 3], (8, 12)),
    "images with alpha": lambda d: add_images(d, [8, 12, 3], (8, 12, 4)),
    "16-bit images": lambda d: add_images(d, [8, 12, 3], (8, 12), np.uint16, 300),
    "depth of 8 bits": lambda d: add_images(d, [8, 12, 1], (8, 12), info={"is_depth_map": True}),
    "stale file pointers": lambda d: _spread_over_files(d, "chunk-000/file-{:03d}"),
    "other file names": lambda d: _spread_over_files(d, "train/part-{}"),
    "null file pointers": lambda d: d.lines[1].update({"data/file_index": None} if d.is_v3 else {}),
    "small row groups": lambda d: d.parquet_options.update(row_group_size=2),
    "no statistics in footers": lambda d: d.parquet_options.update(write_statistics=False),
    "lengths one short": lambda d: d.edit_lines("length", lambda length: length - 1),
    "no lengths": lambda d: _drop_from_lines(d, "length"),
    "no listed tasks": lambda d: _drop_from_lines(d, "tasks"),
    "one task as text": lambda d: d.edit_lines("tasks", lambda tasks: tasks[0]),
    "old wording in the episodes": lambda d: d.edit_lines("tasks", lambda tasks: ["pick it up"]),
    "the last row as the end": lambda d: d.edit_lines("dataset_to_index", lambda stop: stop - 1),
    "the last frame as the end": lambda d: d.edit_lines(_END, lambda stop: stop - 1 / FPS),
    "no end of the video": lambda d: _drop_from_lines(d, _END),
    "an end of zero": _shift_last_video_end,
    "a nameless index of tasks": lambda d: setattr(d, "task_column", "__index_level_0__"),
    "tasks numbered from one": _number_tasks_from_one,
    "tasks without numbers": lambda d: [_without(line, "task_index") for line in d.tasks if d.is_v3],
}
"""Changes that real LeRobot reads past, at least each by itself. None alters an action, a task or a frame."""
