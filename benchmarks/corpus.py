"""Build the benchmarks' corpus from any folder of videos: three OXE datasets with 256 by 256 JPEGs.

The number of frames is fixed, so a small folder is gone through again and a large one is read only in part. All
other values are random. Figures compare only on the same footage, since a JPEG's size sets its cost.
"""

import argparse
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

import rlds_bridge as rb

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm")
SIDE = 256
QUALITY = 95  # with SIDE, the form of Octo's prepared copies of OXE
EPISODES_PER_SHARD = 6


@dataclass(frozen=True)
class Dataset:
    """One dataset of the corpus: the keys of its steps, and its size."""

    steps: Mapping[str, Any]
    episodes: int
    length: int
    largest_videos_first: bool = False
    """Suits long episodes. Otherwise the videos are taken in the order of their paths."""


def floats(*shape: int) -> rb.TensorSpec:
    return rb.TensorSpec(shape, "float32")


CAMERA = rb.ImageSpec((SIDE, SIDE, 3), "uint8", "jpeg")
FLAGS = dict.fromkeys(("is_first", "is_last", "is_terminal"), rb.TensorSpec((), "bool"))
# What bridge_dataset and utaustin_mutex hold beside their observations.
COMMON = {
    "action": floats(7),
    "language_instruction": rb.TextSpec(),
    "language_embedding": floats(512),
    "reward": floats(),
    "discount": floats(),
    **FLAGS,
}
BRIDGE = {
    "observation": {"image_0": CAMERA, "image_1": CAMERA, "image_2": CAMERA, "image_3": CAMERA, "state": floats(7)},
    **COMMON,
}
MUTEX = {"observation": {"image": CAMERA, "wrist_image": CAMERA, "state": floats(24)}, **COMMON}
FRACTAL = {
    "observation": {
        "image": CAMERA,
        "natural_language_instruction": rb.TensorSpec((), "string"),
        "natural_language_embedding": floats(512),
        "base_pose_tool_reached": floats(7),
        "gripper_closed": floats(1),
        "gripper_closedness_commanded": floats(1),
        "height_to_bottom": floats(1),
        "orientation_box": floats(2, 3),
        "orientation_start": floats(4),
        "robot_orientation_positions_box": floats(3, 3),
        "rotation_delta_to_go": floats(3),
        "src_rotation": floats(4),
        "vector_to_go": floats(3),
        "workspace_bounds": floats(3, 3),
    },
    "action": {
        "world_vector": floats(3),
        "rotation_delta": floats(3),
        "gripper_closedness_action": floats(1),
        "base_displacement_vector": floats(2),
        "base_displacement_vertical_rotation": floats(1),
        "terminate_episode": rb.TensorSpec((3,), "int32"),
    },
    "reward": floats(),
    **FLAGS,
}
CORPUS = {
    "bridge_dataset": Dataset(BRIDGE, episodes=50, length=38),
    "fractal20220817_data": Dataset(FRACTAL, episodes=39, length=44),
    "utaustin_mutex": Dataset(MUTEX, episodes=12, length=240, largest_videos_first=True),
}


def find_videos(folder: Path) -> list[Path]:
    """Every video in the folder or below it. One that gives no frame is an error, before anything is written."""
    if not folder.is_dir():
        raise rb.DataError(f"{folder} is not a folder. Give a folder that holds videos.")
    videos = sorted(path for path in folder.rglob("*") if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file())
    if not videos:
        raise rb.DataError(f"{folder} holds no video. Expected files that end in {', '.join(VIDEO_SUFFIXES)}.")
    for video in videos:
        if next(jpegs(video), None) is None:
            raise rb.DataError(f"{video} has no frames. Take it out of the folder.")
    return videos


def jpegs(video: Path) -> Iterator[bytes]:
    """The video's frames, each resized and encoded."""
    try:
        with av.open(str(video)) as container:
            if not container.streams.video:
                return
            for frame in container.decode(video=0):
                encoded = io.BytesIO()
                frame.to_image(width=SIDE, height=SIDE).save(encoded, "JPEG", quality=QUALITY)
                yield encoded.getvalue()
    except av.FFmpegError as error:
        raise rb.DataError(f"{video} cannot be decoded: {error.strerror}. Take it out of the folder.") from None


def make_episode(dataset: Dataset, number: int, footage: Iterator[bytes]) -> rb.Episode:
    """An episode whose cameras each show the next run of frames of `footage`."""
    rng = np.random.default_rng(number)

    def column(spec: Any) -> Any:
        if isinstance(spec, Mapping):
            return {key: column(child) for key, child in spec.items()}
        if isinstance(spec, rb.ImageSpec):
            return list(itertools.islice(footage, dataset.length))
        if spec.dtype == "string":
            return [f"task {number}"] * dataset.length
        return rng.uniform(-1.2, 1.2, (dataset.length, *spec.shape)).astype(spec.dtype)

    steps = column(dataset.steps)
    step_numbers = np.arange(dataset.length)
    steps["is_first"] = step_numbers == 0
    steps["is_last"] = step_numbers == dataset.length - 1
    steps["is_terminal"] = steps["is_last"]
    return rb.Episode(steps)


def write_dataset(folder: Path, name: str, videos: Sequence[Path], repeat: int) -> None:
    dataset = CORPUS[name]
    if dataset.largest_videos_first:
        videos = sorted(videos, key=lambda video: video.stat().st_size, reverse=True)
    footage = itertools.cycle(itertools.chain.from_iterable(map(jpegs, videos)))
    episodes = [make_episode(dataset, number, footage) for number in range(dataset.episodes)]
    cameras = [key for key, spec in dataset.steps["observation"].items() if spec == CAMERA]
    size = sum(len(jpeg) for episode in episodes for key in cameras for jpeg in episode.steps["observation"][key])
    shard_bytes = EPISODES_PER_SHARD * size // dataset.episodes
    rb.write_rlds(folder, episodes * repeat, name=name, schema=rb.Schema(dataset.steps), shard_bytes=shard_bytes)
    print(f"{name}: {repeat * dataset.episodes} episodes of {dataset.length} steps, {repeat * size / 1e6:.0f} MB")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a folder with videos in it or below it")
    parser.add_argument("corpus", type=Path, help="the folder to write")
    parser.add_argument("--repeat", type=int, default=1, help="write each episode this many times")
    options = parser.parse_args(arguments)
    if options.repeat < 1:
        parser.error(f"--repeat is 1 or more; found {options.repeat}.")
    try:
        videos = find_videos(options.videos)
        for name in CORPUS:
            write_dataset(options.corpus / name / "1.0.0", name, videos, options.repeat)
    except rb.BridgeError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
