"""The generated episodes as RLDS datasets. `python -m peers.datasets FOLDER` writes one for every recipe."""

import argparse
from pathlib import Path

import rlds_bridge as rb

from .inputs import episodes, map_leaves
from .layouts import ALIASES, LAYOUTS
from .port_layouts import ALL_LAYOUTS


def write(data_dir, name):
    """Write the dataset for the recipe `name` into `data_dir`."""
    known_as = ALIASES.get(name, name)
    layout = ALL_LAYOUTS[known_as]
    name = name.rpartition("/")[2]
    schema = rb.Schema(map_leaves(_spec, layout.steps), map_leaves(_spec, layout.metadata))
    content = [rb.Episode(steps, metadata) for steps, metadata in episodes(known_as)]
    rb.write_rlds(data_dir / name / "1.0.0", content, name=name, schema=schema)


def _spec(key, _):
    if key.encoding == "png":
        return rb.ImageSpec(key.shape, key.dtype, "png")
    return rb.TensorSpec(key.shape, key.dtype, key.encoding)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for recipe in (*LAYOUTS, *ALIASES):
        write(folder, recipe)
