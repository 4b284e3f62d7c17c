"""Compiling is nearly all of the suite's time, so most of this file is about cutting that."""

import gc
import os
import tempfile

import jax
import matplotlib
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import fpinn  # noqa: F401  (turns on 64-bit mode before any test makes an array)

matplotlib.use("Agg")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.register_profile(
    "thorough", max_examples=300, deadline=None, database=None, derandomize=False
)
settings.load_profile("quick")

gc.set_threshold(100_000)  # tracing makes millions of objects, and few of them are in cycles


def configure_jax(name, value):
    """Set an option here, and in the workers and commands that this process starts."""
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)


def keep_to_own_cores():
    """Or each worker's XLA and BLAS would start a thread for every core, and spin on them."""
    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        os.sched_setaffinity(0, own := cores[int(worker[2:]) % len(cores) :: count])
        threadpool_limits(len(own))
        os.environ.setdefault("OPENBLAS_NUM_THREADS", str(len(own)))  # for SciPy's, loaded later


def pytest_configure(config):
    keep_to_own_cores()
    configure_jax("jax_disable_most_optimizations", True)
    flags = "--xla_cpu_parallel_codegen_split_count=1"  # the other core has its own worker
    if jax.__version_info__ < (0, 11):
        flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("XLA_FLAGS", flags)  # XLA reads them when it first compiles
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="fpinn-compiled-")
        config.add_cleanup(folder.cleanup)
        configure_jax("jax_compilation_cache_dir", folder.name)
        configure_jax("jax_persistent_cache_min_compile_time_secs", 0.2)


def pytest_runtest_setup(item):
    """Machine code that is not optimised compiles in half the time, and runs slower."""
    jax.config.update("jax_disable_most_optimizations", not item.get_closest_marker("optimized"))


@pytest.fixture
def kill_second_round(monkeypatch):
    """Interrupt a course of training once. Returns the step at which each round starts."""

    def install(course):
        advance, starts = course.advance, []

        def killed_once(rules, state):
            starts.append(len(state.history))
            if len(starts) == 2:
                raise KeyboardInterrupt
            return advance(rules, state)

        monkeypatch.setattr(course, "advance", killed_once)
        return starts

    return install
