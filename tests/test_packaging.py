import configparser

import rlds_bridge
import rlds_logger
from support.toy_data import ROOT


def test_setup_cfg_lists_every_package():
    (config := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    found = [
        ".".join(path.parent.relative_to(ROOT / root).parts)
        for root in ("bridge", "logger")
        for path in (ROOT / root).rglob("__init__.py")
    ]
    assert config["options"]["packages"].split() == sorted(found)


def test_every_public_name_loads():
    for package in (rlds_bridge, rlds_logger):
        assert all(getattr(package, name) for name in package.__all__)
