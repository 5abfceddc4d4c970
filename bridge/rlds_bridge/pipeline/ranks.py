"""This process's place in a distributed job, and its share of the machine. Launchers' variables are read only here."""

import os
import re
import sys
from typing import Any, NamedTuple

from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.errors import ConfigError


class Ranks(NamedTuple):
    """A process's rank, and the number of all."""

    rank: int = 0
    world_size: int = 1


def given_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    """The user's arguments, checked. None if they gave neither."""
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise ConfigError(f"Give both rank and world_size, with 0 <= rank < world_size; found {rank} and {world_size}.")
    return Ranks(rank, world_size)


def detect_ranks() -> Ranks:
    """The ranks of `torch.distributed` once that is initialised, and before that of torchrun's variables."""
    if torch := _distributed_torch():
        return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    return Ranks()


def cores_of_this_rank() -> int:
    """This process's share of the cores that it may use, with those of the other ranks on its machine left to them."""
    cores = usable_cores()
    if "LOCAL_WORLD_SIZE" in os.environ:
        return cores // int(os.environ["LOCAL_WORLD_SIZE"])
    # srun and mpirun may have bound each rank to its own share already.
    tasks = re.match(
        r"\d+", os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1")
    )
    if tasks and int(tasks[0]) > 1:
        return min(cores, int(os.environ.get("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1) // int(tasks[0]))
    # Lightning and mp.spawn do not say how many ranks a machine has. They start one for each GPU.
    if torch := _distributed_torch():
        world_size = torch.distributed.get_world_size()
        return cores // min(world_size, torch.cuda.device_count() or world_size)
    return cores


def _distributed_torch() -> Any:
    """The module `torch`, if the program has imported it and has made a process group."""
    torch = sys.modules.get("torch")
    return torch if torch and torch.distributed.is_available() and torch.distributed.is_initialized() else None
