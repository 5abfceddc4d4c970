"""openpi's own configs, pointed at local files. Its tokenizers need files from its buckets, so they are replaced."""

import dataclasses
import urllib.parse
from pathlib import Path

import numpy as np
from openpi.models import tokenizer
from openpi.shared import download
from openpi.training import config as configs


class ByteTokenizer:
    """Stands in for both of openpi's tokenizers. Its tokens tell what it was given."""

    def __init__(self, length):
        self.length = length

    def tokenize(self, prompt, state=None, *actions):
        """The width of the state, which is 0 if there is none, and then the prompt's bytes."""
        tokens = np.zeros(self.length, np.int32)
        given = [0 if state is None else len(state), *prompt.encode()]
        tokens[: len(given)] = given
        mask = np.arange(self.length) < len(given)
        return (tokens, mask, np.zeros_like(tokens), mask) if actions else (tokens, mask)


def local_only(url, **_):
    if urllib.parse.urlparse(str(url)).scheme:
        raise AssertionError(f"openpi wants to download {url}.")
    return Path(url)


def local_config(name, dataset, assets, ranges=None, **changes):
    """The `TrainConfig` of this name, on the dataset in this folder, with its statistics under `assets`."""
    download.maybe_download = local_only
    tokenizer.PaligemmaTokenizer = ByteTokenizer
    tokenizer.FASTTokenizer = ByteTokenizer
    config = configs.get_config(name)
    # Both LeRobot and openpi's statistics script take an absolute path for a repository's name.
    data = dataclasses.replace(config.data, repo_id=str(dataset), assets=configs.AssetsConfig(str(assets), "."))
    if isinstance(data, configs.RLDSDroidDataConfig):
        datasets = [dataclasses.replace(data.datasets[0], filter_dict_path=str(ranges))]
        data = dataclasses.replace(data, rlds_data_dir=str(dataset.parent), datasets=datasets)
    return dataclasses.replace(config, **{"data": data, "num_workers": 0, **changes})
