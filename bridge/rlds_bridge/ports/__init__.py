"""The data settings of other training code, each in one call."""

from rlds_bridge.ports.oft import openvla_oft
from rlds_bridge.ports.openpi_pipeline import openpi

__all__ = ["openpi", "openvla_oft"]
