"""How many threads this process should keep busy."""

import os


def usable_cores() -> int:
    """The cores this process may run on, which under Slurm or taskset is fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
