"""What the benchmarks share. Every measurement runs in a fresh process and prints one JSON line."""

import json
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any


def measure(script: str, name: str, *, python: str = sys.executable, **arguments: Any) -> Any:
    """Call the function `name` of a script beside this one. It is also told when its process was started."""
    request = json.dumps({"name": name, "started": time.time(), "arguments": arguments}, default=str)
    done = subprocess.run([python, Path(__file__).with_name(script), request], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{script} {name} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def serve(functions: Mapping[str, Callable[..., Any]]) -> None:
    """The other end of `measure`: call the function that it asks for, and print the result."""
    request = json.loads(sys.argv[1])
    print(json.dumps(functions[request["name"]](**request["arguments"])))


def since_start() -> float:
    """Seconds since `measure` started this process."""
    return time.time() - json.loads(sys.argv[1])["started"]


def samples_per_second(batches: Iterator[Any], seconds: float, key: str = "action") -> float:
    """The rate of `batches` over about `seconds`. A batch's size is the length of its `key`."""
    start = time.perf_counter()
    count = 0
    while time.perf_counter() - start < seconds:
        count += len(next(batches)[key])
    return count / (time.perf_counter() - start)


def peak_megabytes() -> float:
    """This process's peak resident memory. `getrusage` would inherit its parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def tree_megabytes() -> float:
    """Proportional set size of this process and all below it, which counts shared pages once."""
    import psutil

    this = psutil.Process()
    return sum(process.memory_full_info().pss for process in [this, *this.children(recursive=True)]) / 2**20


def machine() -> str:
    """A line that names the processor and the Python version."""
    import psutil

    model = Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0].strip("\t: ")
    return f"{len(psutil.Process().cpu_affinity())} cores of {model}, Python {platform.python_version()}"


def row(label: str, figure: str, note: str = "") -> None:
    """Print one line of a table of results."""
    print(f"  {label:58} {figure:>16}   {note}", flush=True)
