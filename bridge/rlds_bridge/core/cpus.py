"""How many threads this process should keep busy."""


def usable_cores() -> int:
    """The cores that this process may use, given its affinity (Slurm, taskset) and its container's CPU quota."""
    import loky  # slow to import

    return loky.cpu_count()
