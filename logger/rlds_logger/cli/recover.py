"""Save the episodes that a killed recorder, or oxe_envlogger, left in a folder."""

import argparse

from rlds_logger.recovery import recover


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log_dir", metavar="DIR")


def run(options: argparse.Namespace) -> None:
    print(recover(options.log_dir) or "Nothing needed recovering.")
