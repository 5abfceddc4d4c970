"""How well the loader feeds a GPU, with Octo's pretraining settings: alone, and under a ViT-S. See docs/gpu.md.

Without a GPU it runs only the rows of the CPU's loader, and trains on the CPU.
"""

import argparse
import gc
import io
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from PIL import Image, ImageDraw
from torch import nn

import rlds_bridge as rb
from measuring import machine, row
from pretraining import NAMES
from rlds_bridge.images.cuda.nvjpeg import JOB, JpegDecoder
from rlds_bridge.images.cuda.nvjpeg_library import load_nvjpeg
from rlds_bridge.images.jpeg_headers import plain_jpeg_sizes
from rlds_bridge.torch.cuda.device import Gpu

Batch = dict[str, Any]
VIEWS = ("image_primary", "image_wrist")
COLOUR = [rb.RandomBrightness(), rb.RandomContrast(), rb.RandomSaturation(), rb.RandomHue()]
EPISODE_LENGTH = 40
PATCH = 16
WIDTH = 384
HEADS = 6


class Rate(NamedTuple):
    """Items a second, and the cores that this process and its children kept busy meanwhile."""

    per_second: float
    cores: float


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, nargs="?", help="a folder that corpus.py built; by default drawn scenes")
    parser.add_argument("--seconds", type=float, default=5, help="length of each timing, and of its warm-up")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[64, 256], help="the last is the loader's own")
    parser.add_argument("--side", type=int, default=256, help="of the primary camera")
    parser.add_argument("--episodes", type=int, default=25, help="in each dataset that is drawn")
    parser.add_argument("--depth", type=int, default=12, help="the ViT's blocks")
    options = parser.parse_args(arguments)
    gpu = find_gpu()
    print(machine(), f"and torch {torch.__version__}")
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "There is no GPU.")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RLDS_BRIDGE_CACHE"] = str(Path(scratch, "cache"))
        if options.corpus:
            sources = rb.oxe_mix(dict.fromkeys(NAMES, 1.0), options.corpus)
        else:
            sources = draw_datasets(Path(scratch), options.episodes, options.side)
        cameras = [
            rb.Camera("primary", (options.side, options.side), [rb.RandomResizedCrop(), *COLOUR]),
            rb.Camera("wrist", (options.side // 2, options.side // 2), COLOUR),
        ]
        pipeline = rb.Pipeline(sources, cameras=cameras, window=2, horizon=4, goal=rb.Goal(), subsample_length=100)
        loader_alone(pipeline, gpu, options.batch_sizes[-1], options.seconds)
        for batch_size in options.batch_sizes:
            training(pipeline, gpu, batch_size, options.depth, options.seconds)


def find_gpu() -> Gpu | None:
    try:
        Gpu.check_exists(torch.device("cuda"))
    except rb.ConfigError:
        return None
    return Gpu(torch.device("cuda"))


def loader_alone(pipeline: rb.Pipeline, gpu: Gpu | None, batch_size: int, seconds: float) -> None:
    print(f"The loader alone, batches of {batch_size}")
    rate = loader_rate(pipeline, batch_size, {}, lambda batch: None, seconds)
    row("the default, on the CPU", f"{rate.per_second:,.0f} samples/s", f"{rate.cores:.1f} cores")
    if gpu is None:
        return
    rate = loader_rate(pipeline, batch_size, {"device": "cuda"}, lambda batch: None, seconds)
    row('device="cuda"', f"{rate.per_second:,.0f} samples/s", f"{rate.cores:.1f} cores; the target is 10,000 on 4")

    expected = next(iter(rb.TorchRLDSDataset(pipeline, batch_size=batch_size)))
    found = next(iter(rb.TorchRLDSDataset(pipeline, batch_size=batch_size, device="cuda")))
    images = 0
    for view in VIEWS:
        errors = (real_images(found, view).short() - real_images(expected, view)).abs()
        images += len(errors)
        if len(errors):
            note = f"at most {errors.max()}; the target is a mean of 1.5"
            row(f"  {view}, mean difference from the CPU", f"{errors.float().mean():.2f} levels", note)

    jpegs = stored_jpegs(pipeline, images)
    print(
        f"nvJPEG's floor: {images / batch_size:.2f} images a sample, of {np.mean(list(map(len, jpegs))) / 1000:.0f} kB"
    )
    for threads in (1, 2, 4):
        floor = nvjpeg_floor(gpu, jpegs, threads, seconds)
        samples = floor.per_second * batch_size / images
        note = f"{floor.cores:.1f} cores; the loader has {rate.per_second / samples:.0%} of it"
        row(f"only decoding, from memory, threads={threads}", f"{samples:,.0f} samples/s", note)


def training(pipeline: rb.Pipeline, gpu: Gpu | None, batch_size: int, depth: int, seconds: float) -> None:
    print(f"Training a ViT-S of {depth} blocks, batches of {batch_size}")
    device = gpu.device if gpu else torch.device("cpu")
    resident = to_device(next(iter(rb.TorchRLDSDataset(pipeline, batch_size=batch_size))), device)
    step = training_step(resident, depth, device)
    floor = batch_rate(itertools.repeat(resident), step, seconds)
    row("data already on the device", f"{floor.per_second:,.0f} samples/s", f"{floor.cores:.1f} cores")
    setups: dict[str, dict[str, Any]] = {"the default": {}}
    if gpu:
        setups = {'device="cuda"': {"device": "cuda"}, **setups, "pin_memory=True": {"pin_memory": True}}
    for label, options in setups.items():
        rate = loader_rate(pipeline, batch_size, options, lambda batch: step(to_device(batch, device)), seconds)
        note = f"{rate.cores:.1f} cores; {rate.per_second / floor.per_second:.0%} of that speed"
        row(label, f"{rate.per_second:,.0f} samples/s", note)


def loader_rate(
    pipeline: rb.Pipeline, batch_size: int, options: dict[str, Any], step: Callable[[Batch], None], seconds: float
) -> Rate:
    rate = batch_rate(rb.TorchRLDSDataset(pipeline, batch_size=batch_size, **options), step, seconds)
    gc.collect()  # which ends the dataset's processes before the next row
    return rate


def batch_rate(batches: Iterable[Batch], step: Callable[[Batch], None], seconds: float) -> Rate:
    iterator = iter(batches)

    def run() -> int:
        samples = 0
        for _ in until(seconds):
            batch = next(iterator)
            step(batch)
            samples += len(batch["action"])
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return samples

    step(next(iterator))  # compiling is no part of the warm-up, in which decoding processes start
    return timed(run)


def nvjpeg_floor(gpu: Gpu, jpegs: list[bytes], threads: int, seconds: float) -> Rate:
    """Images a second, when each thread has its own decoder and decodes one batch again and again."""
    sizes = np.array([len(jpeg) for jpeg in jpegs])
    starts = np.cumsum(sizes) - sizes
    data = gpu.pinned((int(sizes.sum()),), torch.uint8).numpy()
    data[:] = np.frombuffer(b"".join(jpegs), np.uint8)
    shapes = plain_jpeg_sizes(data, starts, sizes)
    if not shapes.all():
        raise SystemExit("The corpus has images that are no plain JPEGs, so nvJPEG's floor says nothing about it.")
    lengths = 3 * shapes.prod(axis=1)
    streams = [gpu.new_stream() for _ in range(threads)]
    library = load_nvjpeg(gpu.cuda_version)
    decoders = [JpegDecoder(library, gpu.device, stream.handle, stream.synchronize) for stream in streams]

    def run(thread: int) -> int:
        with streams[thread].selected():
            pixels = torch.empty(int(lengths.sum()), dtype=torch.uint8, device=gpu.device)
            jobs = np.empty(len(jpegs), JOB)
            jobs["data"] = data.ctypes.data + starts
            jobs["size"] = sizes
            jobs["pixels"] = pixels.data_ptr() + np.cumsum(lengths) - lengths
            jobs["width"] = shapes[:, 1]
            return sum(int(decoders[thread].decode(jobs).sum()) for _ in until(seconds / 2))

    with ThreadPoolExecutor(threads) as pool:
        rate = timed(lambda: sum(pool.map(run, range(threads))))
    for decoder in decoders:
        decoder.close()
    return rate


def timed(run: Callable[[], int]) -> Rate:
    """The second of two calls. Each gives how many items it made."""
    run()
    start = time.perf_counter()
    cpu_at_start = cpu_seconds()
    count = run()
    elapsed = time.perf_counter() - start
    return Rate(count / elapsed, (cpu_seconds() - cpu_at_start) / elapsed)


def until(seconds: float) -> Iterator[None]:
    """At least one round, and more until the time is up."""
    end = time.perf_counter() + seconds
    yield
    while time.perf_counter() < end:
        yield


def cpu_seconds() -> float:
    this = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [this, *this.children(recursive=True)])


def real_images(batch: Batch, view: str) -> torch.Tensor:
    """A view's window and goal images, without those that are padding."""
    parts = [batch["observation"], batch["task"]]
    return torch.cat([part[view][part["pad_mask_dict"][view]].cpu() for part in parts])


def to_device(node: Any, device: torch.device) -> Any:
    if isinstance(node, dict):
        return {key: to_device(value, device) for key, value in node.items()}
    return node.to(device, non_blocking=True) if torch.is_tensor(node) else node


class Block(nn.Module):
    """One layer of a transformer."""

    def __init__(self) -> None:
        super().__init__()
        self.to_heads = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.from_heads = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        query, key, value = self.to_heads(tokens).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.from_heads(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class VitSmall(nn.Module):
    """ViT-S/16, from the primary camera's window and goal as nine channels to the actions."""

    def __init__(self, side: int, actions: int, depth: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(9, WIDTH, PATCH, PATCH)
        self.positions = nn.Parameter(0.02 * torch.randn((side // PATCH) ** 2, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(depth)), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, actions)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        tokens = self.patches(pixels).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.blocks(tokens).mean(dim=1))


def training_step(example: Batch, depth: int, device: torch.device) -> Callable[[Batch], None]:
    """One step of a new model, in bfloat16 on a GPU."""
    on_gpu = device.type == "cuda"
    model = VitSmall(example["task"]["image_primary"].shape[1], example["action"][0].numel(), depth).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=on_gpu)

    def step(batch: Batch) -> None:
        images = torch.cat([batch["observation"]["image_primary"], batch["task"]["image_primary"][:, None]], dim=1)
        pixels = images.permute(0, 1, 4, 2, 3).flatten(1, 2).to(torch.bfloat16 if on_gpu else torch.float32) / 255
        with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
            loss = (model(pixels) - batch["action"].flatten(1)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def stored_jpegs(pipeline: rb.Pipeline, count: int) -> list[bytes]:
    """Images from all the cameras of the first episodes of each dataset."""
    jpegs = []
    for source in pipeline.sources:
        for episode in itertools.islice(rb.open_dataset(source.path), 10):
            cameras = [value for value in episode.steps["observation"].values() if isinstance(value, rb.Frames)]
            jpegs += [frames.encoded(t) for frames in cameras for t in range(len(frames))]
    return [jpegs[at] for at in np.random.default_rng(0).integers(len(jpegs), size=count)]


def draw_datasets(folder: Path, episodes: int, side: int) -> list[rb.Source]:
    """Two datasets, of which one has a wrist camera, weighted as in the corpus."""
    rng = np.random.default_rng(0)
    camera = rb.ImageSpec((side, side, 3), "uint8", "jpeg")
    sources = []
    for name, keys, weight in (("one", ["image"], 0.55), ("two", ["image", "wrist_image"], 0.45)):
        schema = rb.Schema({"observation": dict.fromkeys(keys, camera), "action": rb.TensorSpec((7,), "float32")})
        drawn = []
        for _ in range(episodes):
            observation = {key: draw_scene(rng, side) for key in keys}
            drawn.append(
                rb.Episode({"observation": observation, "action": rng.random((EPISODE_LENGTH, 7), np.float32)})
            )
        path = rb.write_rlds(folder / name, drawn, name=name, schema=schema, shard_bytes=5_000_000)
        sources.append(rb.Source(path, weight=weight, split="train"))
    return sources


def draw_scene(rng: np.random.Generator, side: int) -> list[bytes]:
    """A pan over shapes, with enough grain that a JPEG of 256 by 256 is about as large as one of camera footage."""
    size = side + EPISODE_LENGTH
    scene = Image.fromarray(rng.integers(60, 200, (4, 4, 3), np.uint8)).resize((size, size), Image.Resampling.BICUBIC)
    for corner in rng.integers(size, size=(25, 2)):
        box = [*corner.tolist(), *(corner + rng.integers(4, size // 4, 2)).tolist()]
        ImageDraw.Draw(scene).ellipse(box, fill=tuple(rng.integers(30, 226, 3).tolist()))
    pixels = np.clip(np.asarray(scene) + rng.normal(0, 2, (size, size, 1)), 0, 255).astype(np.uint8)
    jpegs = []
    for t in range(EPISODE_LENGTH):
        encoded = io.BytesIO()
        Image.fromarray(pixels[t : t + side, t : t + side]).save(encoded, "JPEG", quality=95)
        jpegs.append(encoded.getvalue())
    return jpegs


if __name__ == "__main__":
    main()
