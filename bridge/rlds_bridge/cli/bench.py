"""Stream your data on this machine, name the bottleneck and say what to change."""

import argparse
import itertools
import math
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import rlds_bridge as rb
from rlds_bridge.cli.arguments import add_recipe_argument, add_source_arguments, find_recipe, source_paths
from rlds_bridge.cli.output import say
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.registry import open_all
from rlds_bridge.recipes.infer import default_recipe

if TYPE_CHECKING:
    from rlds_bridge.pipeline.bottleneck import Run

_OCTOS_CAMERAS = {"primary": (256, 256), "wrist": (128, 128)}
_PADDED_ACTIONS = 128  # so that any datasets mix
_WARM_UP_SECONDS = 3  # from when the decoding processes are started


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_source_arguments(parser)
    add_recipe_argument(parser)
    add(
        "--camera",
        type=_camera,
        action="append",
        metavar="VIEW=SIZE",
        help="such as primary=224 or wrist=96x128 (default: primary=256 and wrist=128, if the data has them)",
    )
    add("--window", type=int, default=2, metavar="N", help="observations a sample (default: 2)")
    add("--no-goal", action="store_true", help="load no goal image")
    add("--no-augment", action="store_true", help="leave out Octo's crop and colour augmentations")
    add("--reduced-decode", action="store_true", help="as Camera(reduced_decode=True)")
    add("--blocks", action="store_true", help="as Pipeline(blocks=Blocks())")
    add("--skip-bad", action="store_true", help="leave damaged episodes out, and mask damaged images")
    add("--batch-size", type=int, default=64, metavar="N", help="default: 64")
    add("--device", help='such as "cuda" (default: the CPU)')
    add("--step-ms", type=float, default=0, metavar="MS", help="how long your training step takes (default: 0)")
    add("--seconds", type=float, default=5, help="how long to measure (default: 5)")


def run(options: argparse.Namespace) -> None:
    from rlds_bridge.pipeline.bottleneck import Run, stored_cameras  # numba is slow to import
    from rlds_bridge.pipeline.opening import open_pipeline
    from rlds_bridge.pipeline.processes import SAMPLES_BEFORE_STARTING, can_use_processes
    from rlds_bridge.pipeline.ranks import Ranks, cores_of_this_rank

    if not (0 < options.seconds < math.inf and 0 <= options.step_ms < math.inf):
        raise ConfigError(
            f"--seconds is above 0 and --step-ms 0 or more; found {options.seconds} and {options.step_ms}."
        )
    opened = open_pipeline(_pipeline(options), Ranks(), train=True)
    is_on_gpu = options.device not in (None, "cpu")
    settings = {"batch_size": options.batch_size, "rank": 0, "world_size": 1}
    dataset = (
        rb.TorchRLDSDataset(opened, device=options.device, **settings)
        if is_on_gpu
        else rb.NumpyDataset(opened, **settings)
    )
    batches = iter(dataset)
    for _ in itertools.islice(batches, SAMPLES_BEFORE_STARTING // options.batch_size + 1):
        pass
    _loop(batches, min(_WARM_UP_SECONDS, 3 * options.seconds), options.step_ms)
    dataset.timings(reset=True)
    cpu_before = time.process_time()
    count = _loop(batches, options.seconds, options.step_ms)
    timings = dataset.timings()
    cores = max(cores_of_this_rank(), 1)
    measured = Run(
        timings,
        own_cores=(time.process_time() - cpu_before) / timings.elapsed,
        cameras=stored_cameras(opened.stream),
        is_remote=opened.stream.remote_cache is not None,
        has_blocks=options.blocks,
        has_reduced_decode=options.reduced_decode,
        has_other_decoders=is_on_gpu or (cores > 1 and can_use_processes(opened.stream.source.store)),
        is_on_gpu=is_on_gpu,
    )
    rate = count * options.batch_size / timings.elapsed
    say(f"{rate:,.0f} samples/s in batches of {options.batch_size}, on {cores} cores")
    _report(measured, has_step=options.step_ms > 0)


def _pipeline(options: argparse.Namespace) -> "rb.Pipeline":
    paths = source_paths(options)
    recipe = find_recipe(options.recipe) if options.recipe else None
    sizes = dict(options.camera or ())
    if not sizes:
        readers = open_all((path, options.skip_bad) for path in paths)
        views = {view for reader in readers for view in (recipe or default_recipe(reader, options.variant)).cameras}
        sizes = {view: size for view, size in _OCTOS_CAMERAS.items() if view in views}
    colour = [rb.RandomBrightness(), rb.RandomContrast(), rb.RandomSaturation(), rb.RandomHue()]
    cameras = []
    for view, size in sizes.items():
        augment = colour if view == "wrist" else [rb.RandomResizedCrop(), *colour]
        cameras.append(
            rb.Camera(view, size, [] if options.no_augment else augment, reduced_decode=options.reduced_decode)
        )
    shared = {"recipe": recipe, "variant": options.variant, "skip_bad": options.skip_bad}
    return rb.Pipeline(
        [rb.Source(path, weight=weight, split="all", normalization=None, **shared) for path, weight in paths.items()],
        cameras=cameras,
        window=options.window,
        goal=None if options.no_goal else rb.Goal(),
        action_dim=_PADDED_ACTIONS if len(paths) > 1 else None,
        blocks=rb.Blocks() if options.blocks else None,
    )


def _loop(batches: Iterator[Any], seconds: float, step_ms: float) -> int:
    """Take batches for this long, and give how many."""
    deadline = time.perf_counter() + seconds
    count = 0
    while not count or time.perf_counter() < deadline:
        time.sleep(step_ms / 1000)
        next(batches)
        count += 1
    return count


def _report(measured: "Run", *, has_step: bool) -> None:
    from rlds_bridge.pipeline.bottleneck import diagnose

    say(*(f"  {camera}" for camera in measured.cameras))
    if has_step:
        say(f"The loop waited for batches {measured.timings.waiting_share:.0%} of the time.")
    say("The loader's work:", *(f"  {stage:12}{share:4.0%}" for stage, share in measured.timings.shares.items()))
    bottleneck, changes = diagnose(measured)
    say(f"Bottleneck: {bottleneck}.", *(f"  - {change}" for change in changes))
    if not measured.is_remote:
        say("Data that was just read comes from the page cache. A dataset larger than memory may fetch more slowly.")


def _camera(text: str) -> tuple[str, tuple[int, int]]:
    match = re.fullmatch(r"\s*(.+?)\s*=\s*(\d+)(?:\s*[x\u00d7]\s*(\d+))?\s*", text, re.IGNORECASE)
    if not match:
        raise argparse.ArgumentTypeError(
            f"expected VIEW=SIDE or VIEW=HEIGHTxWIDTH, such as primary=224; found {text!r}"
        )
    return match[1], (int(match[2]), int(match[3] or match[2]))
