"""Independent pieces of work, on all local cores or on an executor, with a progress bar.

Give each piece its own seed. Results then depend neither on where they ran nor on how many ran at once.
"""

import gc
import itertools
import multiprocessing.context
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, Protocol

import cloudpickle
import loky
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from bayesgmm.errors import ModelError

_WORTH_PROCESSES = 8.0  # seconds of work left; a new process takes about three to become useful
_MOST_PROCESSES = 16  # each holds about 0.5 GB
_MOST_IN_FLIGHT = 256
_inside = threading.local()
_owner = ThreadPoolExecutor(1)  # loky keeps its processes by thread, so one thread asks for them all


class Executor(Protocol):
    """A Dask ``Client``, or an executor as in ``concurrent.futures``."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Any: ...


@cache
def cores() -> int:
    """The number of cores that this process may use, within any container's quota."""
    return loky.cpu_count()


def in_task() -> bool:
    """Whether this thread is at one piece of a larger job."""
    return getattr(_inside, "task", False)


def progress_bar(description: str, wanted: bool | None, total: int | None = None, unit: str = "fits") -> Any:
    """A bar that by default shows only in a terminal or a notebook, and not within a larger job."""
    watched = (sys.stderr.isatty() or "ipykernel" in sys.modules) and not in_task()
    return tqdm(
        desc=description,
        total=total,
        disable=not (watched if wanted is None else wanted),
        leave=False,
        unit=f" {unit}",
    )


def run_each[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    description: str,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> list[R]:
    """The function's result for each item, in order. It may run in another process, so it must change nothing."""
    results = dict(as_finished(function, items, description, progress, executor))
    return [results[n] for n in range(len(items))]


def as_finished[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    description: str,
    progress: bool | None,
    executor: Executor | None,
) -> Iterator[tuple[int, R]]:
    """Each item's position and result, as soon as it is known."""
    if executor is not None and not hasattr(executor, "submit"):
        raise ModelError(f"executor={executor!r} must be a Dask Client or a concurrent.futures executor.")
    if isinstance(
        getattr(executor, "_mp_context", None), getattr(multiprocessing.context, "ForkContext", ())
    ):
        raise ModelError(
            "JAX hangs in forked processes. Leave out executor= to use the local cores, or give the pool "
            "mp_context=multiprocessing.get_context('spawn')."
        )
    if executor is None and in_task():
        yield from enumerate(map(function, items))
        return
    job = _Job(function, len(items), executor)
    lanes = ThreadPoolExecutor(cores() if executor is None else _MOST_IN_FLIGHT)
    with threadpool_limits(1, "blas"), closing(progress_bar(description, progress, len(items))) as bar:
        try:
            futures = {lanes.submit(job.run, item): n for n, item in enumerate(items)}
            for future in as_completed(futures):
                yield futures[future], future.result()
                bar.update()
        finally:
            lanes.shutdown(wait=executor is None, cancel_futures=True)


def start_processes(module: str) -> None:
    """Let local processes import a module meanwhile, for a long job of small fits that is about to come."""
    if not in_task():
        for _ in range(min(cores() - 1, _MOST_PROCESSES)):
            _processes().submit(_load, module)


def _processes() -> Executor:
    # JAX would hand each call to another thread, which costs a tenth of a small fit.
    options = {"timeout": 30, "env": {"JAX_CPU_ENABLE_ASYNC_DISPATCH": "0"}}
    return _owner.submit(loky.get_reusable_executor, min(cores() - 1, _MOST_PROCESSES), **options).result()


def _load(module: str) -> None:
    """A worker is ours alone, so its collector may leave the libraries' objects alone, also as it exits."""
    gc.disable()
    import_module(module)
    gc.freeze()
    gc.enable()


class _Job:
    """Runs items in threads, which hand them to an executor if there is one.

    If a long job leaves cores idle, as Python's lock makes small fits do, all threads but one start to hand their
    items to local processes. An item whose worker is lost is run again, here.
    """

    def __init__(self, function: Callable[[Any], Any], count: int, executor: Executor | None) -> None:
        self.function, self.count, self.executor = function, count, executor
        self._payload = cloudpickle.dumps(function) if executor is not None else b""
        self._began, self._finished = (time.perf_counter(), time.process_time()), itertools.count(1)
        self._keeper = threading.Semaphore(executor is None)  # held by the thread that always works here
        self._retries, self._decided = threading.Semaphore(cores()), executor is not None or cores() == 1

    def run(self, item: Any) -> Any:
        _inside.task = True
        keeper = self._keeper.acquire(blocking=False)
        result = (
            self._elsewhere(self.executor, item)
            if self.executor is not None and not keeper
            else self.function(item)
        )
        done = next(self._finished)
        if keeper:
            self._consider_processes(done)
            self._keeper.release()
        return result

    def _consider_processes(self, done: int) -> None:
        wall, cpu = time.perf_counter() - self._began[0], time.process_time() - self._began[1]
        long = done >= 2 * cores() and wall / done * (self.count - done) > _WORTH_PROCESSES
        if long and cpu < 0.8 * cores() * wall and not self._decided:
            self._decided = True
            with suppress(TypeError, pickle.PicklingError):  # then it cannot travel, and stays in threads
                self._payload = cloudpickle.dumps(self.function)
                self.executor = _processes()

    def _elsewhere(self, executor: Executor, item: Any) -> Any:
        try:
            answer = executor.submit(_work, self._payload, cloudpickle.dumps(item)).result()
        except Exception:
            with self._retries:
                return self.function(item)
        result, error = pickle.loads(answer)
        if error:
            raise error
        return result


_function = lru_cache(2)(pickle.loads)


def _work(function: bytes, item: bytes) -> bytes:
    """In a worker: the result and None, or None and the function's own error."""
    _inside.task = True
    try:
        run = _function(function)
        with threadpool_limits(1, "blas"):
            return cloudpickle.dumps((run(pickle.loads(item)), None))
    except Exception as error:
        return cloudpickle.dumps((None, error))
