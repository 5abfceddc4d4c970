"""What the job `link` needs from the format that has links, which is LeRobot's."""

from rlds_bridge.formats.lerobot.link_encoder import LinkEncoder
from rlds_bridge.formats.lerobot.metadata_link import check_linkable, write_metadata_link

__all__ = ["FAMILY", "LinkEncoder", "check_linkable", "write_metadata_link"]

FAMILY = "lerobot"
"""That format's name in the registry."""
