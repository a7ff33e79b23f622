"""Native threads for long computations, also under gevent, where `threading` makes greenlets.

ONNX Runtime, NumPy and CuPy release the GIL while they compute.
"""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

MAX_DEFAULT_CPUS = 8

T = TypeVar("T")


@cache
def get_cpu_count() -> int:
    """Return how many CPUs to use by default, within the CPU affinity and the cgroup's quota."""
    import loky  # slow to import

    return min(loky.cpu_count(), MAX_DEFAULT_CPUS)


def is_gevent_active() -> bool:
    """Return whether gevent has patched this process, without importing gevent."""
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("socket"))


def run_in_thread(function: Callable[[], T]) -> T:
    """Return `function()`. Under gevent it runs in a native thread, so other requests go on."""
    if not is_gevent_active():
        return function()
    threadpool = sys.modules["gevent"].get_hub().threadpool
    return _unwrap_result(threadpool.apply(_capture_result, [function]))


def run_in_parallel(function: Callable[[T], object], items: Sequence[T], thread_count: int) -> None:
    """Call `function` on each of `items`, in up to `thread_count` native threads."""
    pending_items = iter(items)

    def process_items() -> None:
        for item in pending_items:
            function(item)

    thread_count = min(thread_count, len(items))
    if thread_count < 2:
        process_items()
    elif is_gevent_active():  # a pool of our own would take 2 ms to start and stop
        threadpool = sys.modules["gevent"].get_hub().threadpool
        for result in threadpool.map(_capture_result, [process_items] * thread_count):
            _unwrap_result(result)
    else:
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(function, items))  # a task for each item, so Ctrl-C cancels the rest


def _capture_result(function: Callable[[], T]) -> tuple[T] | Exception:
    """gevent would print the exception, whose message may quote a query, into the JSON log."""
    try:
        return (function(),)
    except Exception as error:
        return error


def _unwrap_result(result: tuple[T] | Exception) -> T:
    if isinstance(result, Exception):
        raise result
    return result[0]
