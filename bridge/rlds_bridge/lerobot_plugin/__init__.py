"""Importing this package lets LeRobot 0.7 read the folders that `rlds-bridge link` writes.

`lerobot-train` imports it when given `--dataset.discover_packages_path=rlds_bridge.lerobot_plugin`.
"""

from rlds_bridge.formats.lerobot.link import STORAGE_FORMAT

try:
    from lerobot.datasets import register_dataset_reader
except ImportError as error:
    raise ImportError(f"{__name__} needs LeRobot 0.7 or later, with its extra `dataset` ({error}).") from error

register_dataset_reader(STORAGE_FORMAT, f"{__name__}.reader")
