"""The loader's JPEG and PNG decoders beside other libraries, and what `reduced_decode` gains and costs.

It needs TensorFlow, which writes the images. A library that is not installed is named and left out.
"""

import argparse
import functools
import importlib
import io
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import tensorflow as tf

from measuring import machine, row
from rlds_bridge.images import jpeg, png
from rlds_bridge.images.compiling import Pixels
from rlds_bridge.images.resize import resize_into

Decoder = Callable[[bytes], Any]

FRAMES_PER_VIDEO = 3
FRAMES_APART = 30
MEMORY = np.empty(1 << 25, np.uint8)

# By label, the module to import and how to decode RGB with it.
ANY_FORMAT: dict[str, tuple[str, Callable[[Any, bytes], Any]]] = {
    "Pillow": ("PIL.Image", lambda pillow, data: np.asarray(pillow.open(io.BytesIO(data)))),
    "OpenCV": ("cv2", lambda cv2, data: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)),
    "pyvips": ("pyvips", lambda vips, data: vips.Image.new_from_buffer(data, "", access="sequential").numpy()),
    "torchvision": ("torchvision.io", lambda vision, data: vision.decode_image(as_tensor(data)).permute(1, 2, 0)),
    "TensorFlow": ("tensorflow", lambda tf, data: tf.io.decode_image(data).numpy()),
}
JPEG_ONLY: dict[str, tuple[str, Callable[[Any, bytes], Any]]] = {
    "simplejpeg, into new memory": ("simplejpeg", lambda library, data: library.decode_jpeg(data, fastdct=True)),
    "imagecodecs": ("imagecodecs", lambda library, data: library.jpeg8_decode(data)),
}
PNG_ONLY: dict[str, tuple[str, Callable[[Any, bytes], Any]]] = {
    "PyAV": ("av", lambda av, data: av.CodecContext.create("png", "r").decode(av.Packet(data))[0].to_ndarray()),
    "imagecodecs, libpng": ("imagecodecs", lambda library, data: library.png_decode(data)),
    "imagecodecs, libspng": ("imagecodecs", lambda library, data: library.spng_decode(data)),
    "pyspng": ("pyspng", lambda library, data: library.load(data)),
}


def as_tensor(data: bytes) -> Any:
    import torch

    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def read_frames(footage: Path) -> list[Pixels]:
    """A few frames of each video in the folder."""
    frames = []
    for path in sorted(footage.rglob("*.mp4")):
        with av.open(path) as video:
            chosen = itertools.islice(video.decode(video=0), 0, FRAMES_PER_VIDEO * FRAMES_APART, FRAMES_APART)
            frames += [frame.to_ndarray(format="rgb24").astype(np.uint8) for frame in chosen]
    if not frames:
        raise SystemExit(f"{footage} has no MP4 files.")
    return frames


def with_noise(frames: Sequence[Pixels]) -> list[Pixels]:
    """Video compression has removed the sensor's noise, which is most of the size of a camera's own PNG."""
    rng = np.random.default_rng(0)
    return [(frame + rng.normal(0, 2, frame.shape)).round().clip(0, 255).astype(np.uint8) for frame in frames]


def installed(libraries: Mapping[str, tuple[str, Callable[[Any, bytes], Any]]]) -> dict[str, Decoder]:
    decoders: dict[str, Decoder] = {}
    for label, (module, decode) in libraries.items():
        try:
            decoders[label] = functools.partial(decode, importlib.import_module(module))
        except ImportError:
            row(label, "not installed")
    return decoders


def milliseconds(decoders: Mapping[str, Decoder], images: Sequence[bytes], rounds: int) -> dict[str, float]:
    """Each decoder's CPU time for an image: the least of some rounds, in which they take turns."""
    best = dict.fromkeys(decoders, np.inf)
    for _, (label, decode) in itertools.product(range(rounds), decoders.items()):
        start = time.process_time()
        for data in images:
            decode(data)
        best[label] = min(best[label], (time.process_time() - start) / len(images) * 1000)
    return best


def compare(decoders: Mapping[str, Decoder], images: Sequence[bytes], rounds: int) -> None:
    """Print each decoder's time against the first one's, and how far its pixels are from TensorFlow's."""
    expected = [tf.io.decode_image(data).numpy().astype(int) for data in images]
    times = milliseconds(decoders, images, rounds)
    ours = next(iter(times.values()))
    for label, decode in decoders.items():
        worst = max(
            np.abs(np.asarray(decode(data)) - pixels).max() for data, pixels in zip(images, expected, strict=True)
        )
        agreement = f"up to {worst} from TensorFlow's pixels" if worst else "TensorFlow's pixels"
        row(label, f"{times[label]:.2f} ms", f"{times[label] / ours:.2f}x our time; {agreement}")


def compare_reduced(images: Sequence[bytes], side: int, rounds: int) -> None:
    """Print the gain and the error of `reduced_decode` for a square camera, resizing included."""

    def load(data: bytes, least_size: tuple[int, int] | None) -> Pixels:
        pixels = jpeg.decode_into(data, MEMORY, least_size)
        assert pixels is not None
        out = np.empty((side, side, 3), np.uint8)
        resize_into(pixels, out)
        return out

    full = functools.partial(load, least_size=None)
    reduced = functools.partial(load, least_size=(side, side))
    errors = np.abs([full(data).astype(int) - reduced(data) for data in images])
    times = milliseconds({"full": full, "reduced": reduced}, images, rounds)
    error = f"mean {errors.mean():.2f}, 99th percentile {np.percentile(errors, 99):.0f}, most {errors.max()}"
    gain = times["full"] / times["reduced"]
    row(f"to {side} by {side}", f"{times['reduced']:.2f} ms", f"{gain:.2f}x as fast; error in grey levels: {error}")


def heading(name: str, images: Sequence[bytes]) -> None:
    print(f"{name}, {np.mean(list(map(len, images))) / 1000:.0f} kB an image")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path, help="a folder with MP4s of real cameras")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    frames = read_frames(options.footage)
    print(f"{machine()}; {len(frames)} frames of {frames[0].shape[1]} by {frames[0].shape[0]}")

    jpegs = [tf.io.encode_jpeg(frame).numpy() for frame in frames]
    heading("JPEG", jpegs)
    ours = functools.partial(jpeg.decode_into, memory=MEMORY)
    compare({"rlds-bridge": ours, **installed(JPEG_ONLY | ANY_FORMAT)}, jpegs, options.rounds)
    heading("JPEG with reduced_decode, and resizing", jpegs)
    for side in (256, 224, 128, 96):
        compare_reduced(jpegs, side, options.rounds)

    ours = functools.partial(png.decode_into, memory=MEMORY)
    for name, pictures in (("PNG", frames), ("PNG with made-up sensor noise", with_noise(frames))):
        pngs = [tf.io.encode_png(picture).numpy() for picture in pictures]
        heading(name, pngs)
        compare({"rlds-bridge": ours, **installed(PNG_ONLY | ANY_FORMAT)}, pngs, options.rounds)


if __name__ == "__main__":
    main()
