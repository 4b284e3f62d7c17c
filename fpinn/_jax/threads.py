"""Threads beside XLA's: ours, for operations too small for it to spread, and those of BLAS."""

import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from typing import Any, TypeVar

import jax

_MOST_THREADS = 16
_THREAD_LOCAL_SETTINGS: Any = jax.enable_x64, jax.default_matmul_precision, jax.default_device

Item = TypeVar("Item")
Result = TypeVar("Result")


def serial_blas(wanted: bool = True) -> AbstractContextManager[Any]:
    """BLAS on one thread. Its others would spin beside XLA's, and stall it on a busy machine."""
    if not wanted or threading.current_thread() is not threading.main_thread():
        return nullcontext()  # the setting is the whole process's, so only one thread may touch it
    return _libraries().limit(limits=1, user_api="blas")


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # which a scalar solve need not wait for

    return ThreadpoolController()


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], most: int = _MOST_THREADS
) -> Generator[Result, None, None]:
    """`map` on up to `most` cores, under the caller's JAX settings.

    It is not for FFTs or batched LAPACK calls, two of which can deadlock XLA's pool.
    """
    settings = [(setting, setting.value) for setting in _THREAD_LOCAL_SETTINGS]

    def work(item: Item) -> Result:
        with ExitStack() as stack:
            for setting, value in settings:
                stack.enter_context(setting(value))
            return function(item)

    with ThreadPoolExecutor(min(most, os.cpu_count() or 1), "fpinn") as pool:
        yield from pool.map(work, items)
