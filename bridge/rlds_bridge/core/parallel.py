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
from typing import Any, NamedTuple, TypeVar

from rlds_bridge.core.errors import BridgeError, ConfigError

_Unit = TypeVar("_Unit")
_Result = TypeVar("_Result")
_RAY_RETRIES = 5
_MOST_THREADS = 4  # threads start at once, but about a tenth of the work holds the GIL


class _Pool(NamedTuple):
    """Workers that all run one function."""

    submit: Callable[[Any], Future[Any]]
    size: Callable[[], int]
    """The number of workers, which in a cluster can change."""


def run_units(
    job: Callable[[_Unit], _Result],
    units: Mapping[int, _Unit],
    workers: int,
    ray: str | None,
) -> Generator[tuple[int, _Result], None, None]:
    """Run `job` on every unit, and give each unit's number and result as it finishes. Closing this stops the workers.

    With `ray`, the address of a cluster, its CPUs are the workers. Otherwise a few workers are threads and more are
    processes. Outside threads, the job, the units and the results must pickle.
    """
    count = max(1, min(workers, len(units)))
    if ray is not None:
        workplace = _cluster(job, ray)
    elif count <= _MOST_THREADS:
        workplace = _threads(job, count)
    else:
        workplace = _processes(job, count)
    waiting = iter(units.items())
    running: dict[Future[Any], int] = {}
    with workplace as pool:
        while True:
            # Only a few are handed out ahead, so finished results never pile up in memory.
            room = max(0, 2 * pool.size() - len(running))
            for number, unit in itertools.islice(waiting, room):
                running[pool.submit(unit)] = number
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                result = future.result()
                if isinstance(result, BridgeError):
                    raise result
                yield running.pop(future), result


def in_order(job: Callable[[_Unit], _Result], units: Iterable[_Unit], threads: int) -> Generator[_Result, None, None]:
    """`map(job, units)` in threads, which stay only a few units ahead of the caller."""
    with _threads(job, threads) as pool:
        running: collections.deque[Future[_Result]] = collections.deque()
        for unit in units:
            running.append(pool.submit(unit))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _result_or_error(job: Callable[[_Unit], _Result], unit: _Unit) -> _Result | BridgeError:
    try:
        return job(unit)
    except BridgeError as error:
        return error  # raised, it would come back wrapped in the pool's traceback


@contextlib.contextmanager
def _threads(job: Callable[[Any], Any], count: int) -> Iterator[_Pool]:
    executor = ThreadPoolExecutor(count)
    try:
        yield _Pool(submit=lambda unit: executor.submit(job, unit), size=lambda: count)
    finally:
        executor.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _processes(job: Callable[[Any], Any], count: int) -> Iterator[_Pool]:
    import loky  # unlike multiprocessing, it sends lambdas and needs no `if __name__ == "__main__"`

    executor = loky.ProcessPoolExecutor(
        count, initializer=_follow, initargs=[os.getpid()], env={"OPENBLAS_NUM_THREADS": "1"}
    )
    try:
        yield _Pool(submit=lambda unit: executor.submit(_result_or_error, job, unit), size=lambda: count)
    except loky.BrokenProcessPool as error:
        raise BridgeError(
            "A worker process died, perhaps for lack of memory. Run the same command to resume."
        ) from error
    finally:
        executor.shutdown(kill_workers=True)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def _cluster(job: Callable[[Any], Any], address: str) -> Iterator[_Pool]:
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
        task: Any = ray.remote(max_retries=_RAY_RETRIES)(_result_or_error)
        shared = ray.put(job)
        try:
            yield _Pool(
                submit=lambda unit: task.remote(shared, unit).future(),
                size=lambda: max(1, int(ray.cluster_resources().get("CPU", 1))),
            )
        except ray.exceptions.RayError as error:
            raise BridgeError(
                f"Ray could not finish a unit. Run the same command to resume. It said: {error}"
            ) from error
