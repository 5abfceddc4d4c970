"""What the options on actions, time and extras cost, beside a plain chunk of actions from the same data.

Without cameras the samples stage is all the work, which shows an option's cost. With them it shows what a user sees.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import rlds_bridge as rb
from measuring import machine, row, samples_per_second

CHUNK = 16
CAMERAS = [rb.Camera("primary", (224, 224)), rb.Camera("wrist", (224, 224))]
RELATIVE = {"relative_actions": rb.RelativeActions(range(6), per_offset=True), "normalization": "quantiles"}
INSTRUCTIONS = {"instructions": {episode: ["one wording", "another"] for episode in range(10)}}
EXTRAS = {"extras": {"reward": ("reward", range(CHUNK)), "embedding": "language_embedding"}}
OPTIONS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "a plain chunk": ({}, {}),
    "relative actions": (RELATIVE, {}),
    "a common rate, from 20 to 6 Hz": ({}, {"rate": 6}),
    "extras": ({}, EXTRAS),
    "instructions from a dict": (INSTRUCTIONS, {}),
    "all of them": (RELATIVE | INSTRUCTIONS, {"rate": 6} | EXTRAS),
}
"""Arguments of the source and of the pipeline."""


def rates(corpus: Path, cameras: list[rb.Camera], seconds: float, rounds: int) -> dict[str, float]:
    """Each option's median samples a second. The options take turns."""
    found: dict[str, list[float]] = {name: [] for name in OPTIONS}
    for _ in range(rounds):
        for name, (of_source, of_pipeline) in OPTIONS.items():
            source = rb.Source(corpus / "utaustin_mutex", **of_source)
            pipeline = rb.Pipeline([source], cameras=cameras, proprio=True, action_offsets=range(CHUNK), **of_pipeline)
            batches = iter(rb.NumpyDataset(pipeline, batch_size=64))
            warm_until = time.perf_counter() + (seconds if cameras else 0.2)
            while time.perf_counter() < warm_until:
                next(batches)
            found[name].append(samples_per_second(batches, seconds))
    return {name: statistics.median(values) for name, values in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    bare = rates(options.corpus, [], options.seconds / 4, options.rounds)
    whole = rates(options.corpus, CAMERAS, options.seconds, options.rounds)
    print(machine())
    for name in OPTIONS:
        note = f"with two cameras {whole[name]:.0f} samples/s, {whole[name] / whole['a plain chunk']:.0%}"
        row(name, f"{1e6 / bare[name]:.1f} µs a sample", note)


if __name__ == "__main__":
    main()
