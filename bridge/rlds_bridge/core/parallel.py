"""Running units of work: in threads, in processes, or on a Ray cluster."""

import collections
import contextlib
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from rlds_bridge.core.errors import BridgeError, ConfigError

_Job = Callable[[Any], Any]
_Submit = Callable[[Any], Future[Any]]
_RETRIES = 5
_MOST_THREADS = 4  # threads start at once, but about a tenth of the work holds the GIL


def run_units(
    job: _Job, units: Mapping[int, Any], workers: int, ray: str | None, *, threads_only: bool = False
) -> Generator[tuple[int, Any], None, None]:
    """Each unit's number and result, as they finish."""
    count = min(workers, len(units))
    local = _threads if threads_only or count <= _MOST_THREADS else _processes
    with local(job, count) if ray is None else _cluster(job, ray) as (submit, capacity):
        waiting = iter(units.items())
        running: dict[Future[Any], int] = {}
        while True:
            # Only a few are handed out ahead, so finished results never pile up in memory.
            running |= {submit(unit): n for n, unit in itertools.islice(waiting, max(0, 2 * capacity() - len(running)))}
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                if isinstance(result := future.result(), BridgeError):
                    raise result
                yield running.pop(future), result


def in_order(job: _Job, units: Iterable[Any], threads: int) -> Generator[Any, None, None]:
    """`map` in threads, only a few units ahead of the caller."""
    with _threads(job, threads) as (submit, _):
        running: collections.deque[Future[Any]] = collections.deque()
        for unit in units:
            running.append(submit(unit))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _run(job: _Job, unit: Any) -> Any:
    try:
        return job(unit)
    except BridgeError as error:
        return error  # raised, it would come back wrapped in the pool's traceback


@contextlib.contextmanager
def _threads(job: _Job, count: int) -> Iterator[tuple[_Submit, Callable[[], int]]]:
    pool = ThreadPoolExecutor(count)
    try:
        yield (lambda unit: pool.submit(job, unit)), lambda: count
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _processes(job: _Job, count: int) -> Iterator[tuple[_Submit, Callable[[], int]]]:
    import loky  # unlike multiprocessing, it sends lambdas and needs no `if __name__ == "__main__"`

    pool = loky.ProcessPoolExecutor(
        count, initializer=_follow, initargs=[os.getpid()], env={"OPENBLAS_NUM_THREADS": "1"}
    )
    try:
        yield (lambda unit: pool.submit(_run, job, unit)), lambda: count
    except loky.BrokenProcessPool as error:
        raise BridgeError(
            "A worker process died, perhaps for lack of memory. Run the same command to resume."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def _cluster(job: _Job, address: str) -> Iterator[tuple[_Submit, Callable[[], int]]]:
    try:
        import ray
    except ImportError:
        raise ConfigError('--ray needs Ray: install rlds-bridge with the extra "ray", on every node.') from None
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            try:
                ray.init(address, log_to_driver=False)
            except (ConnectionError, ValueError) as error:
                raise ConfigError(f"No Ray cluster answers at {address!r} ({error}). Check `ray status`.") from None
            stack.callback(ray.shutdown)
        task = ray.remote(max_retries=_RETRIES)(_run)
        shared = ray.put(job)
        try:
            yield (
                (lambda unit: task.remote(shared, unit).future()),
                lambda: max(1, int(ray.cluster_resources().get("CPU", 1))),
            )
        except ray.exceptions.RayError as error:
            raise BridgeError(
                f"Ray could not finish a unit. Run the same command to resume. It said: {error}"
            ) from error
