"""Threads beside XLA's: ours, for operations too small for it to spread, and those of BLAS."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import jax

_MOST_THREADS = 16
_PATIENCE = 0.05  # seconds: less than any program takes to compile
_THREAD_LOCAL_SETTINGS: Any = jax.enable_x64, jax.default_matmul_precision, jax.default_device

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def serial_blas(wanted: bool = True) -> Iterator[None]:
    """BLAS on one thread. Its others would spin beside XLA's, and stall it on a busy machine."""
    # The setting is the whole process's, so only one thread may touch it.
    wanted &= threading.current_thread() is threading.main_thread()
    with _libraries().limit(limits=1, user_api="blas") if wanted else nullcontext():
        yield


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  (JAX calls SciPy's BLAS, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController  # which a scalar solve need not wait for

    return ThreadpoolController()


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """`map` on all cores, under the caller's JAX settings.

    It is not for FFTs or batched LAPACK calls, two of which can deadlock XLA's pool.
    """
    work = _under_these_settings(function)
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1), "fpinn") as pool:
        yield from pool.map(work, items)


@contextmanager
def meanwhile(work: Callable[[], None]) -> Iterator[None]:
    """Do `work` on another core if the block takes as long as it does to compile something.

    XLA compiles without Python's lock, so one program can be compiled while another is traced.
    """
    timer = threading.Timer(_PATIENCE, _under_these_settings(work))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _under_these_settings(function: Callable[..., Result]) -> Callable[..., Result]:
    settings = [(setting, setting.value) for setting in _THREAD_LOCAL_SETTINGS]

    def work(*arguments: Any) -> Result:
        with ExitStack() as stack:
            for setting, value in settings:
                stack.enter_context(setting(value))
            return function(*arguments)

    return work
