"""`jit` for functions that take a user's equation, keeping only the programs last used.

`jax.jit` keeps every program for as long as its function lives. On a CPU each holds hundreds of
memory maps, and Linux ends a process at 65,530. JAX can drop all of a function's programs but not
one, so here each program has a function of its own, and goes when that function does.
"""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial, update_wrapper
from typing import Any
from weakref import WeakSet

import jax
from jax.extend.core import get_opaque_trace_state

# A fit's program, the largest, holds about 850 memory maps.
MAX_PROGRAMS = 48

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


class bounded_jit:
    """`jax.jit`, with one bound on the programs of all the functions that it wraps.

    `quick` suits a loop of small operations, which gain nothing from the time spent compiling them.
    JAX allows such options on an outermost `jit` alone, so a transformation drops them.
    `tiny` adds that its matrix products take less time than handing them to a library does.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnames: str | Sequence[str] = (),
        quick: bool = False,
        tiny: bool = False,
    ) -> None:
        update_wrapper(self, function)
        self._function, self._quick, self._tiny = function, quick, tiny
        self._names = [static_argnames] if isinstance(static_argnames, str) else static_argnames
        parameters = inspect.signature(function).parameters
        self._positions = [i for i, name in enumerate(parameters) if name in self._names]
        self._copies: WeakSet[Any] = WeakSet()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, layout = jax.tree.flatten((args, kwargs))
        shapes = [getattr(leaf, "shape", ()) for leaf in leaves]
        static = [args[i] for i in self._positions if i < len(args)]
        static += [kwargs.get(name) for name in self._names]
        quick = self._quick and get_opaque_trace_state() == _UNTRANSFORMED
        return _recent(self, quick, (layout, *shapes, *static))(*args, **kwargs)

    def trace(self, *args: Any, **kwargs: Any) -> jax.stages.Traced:
        """The call as a jaxpr, to lower for any platform."""
        return self._new_copy(quick=False).trace(*args, **kwargs)

    def _new_copy(self, quick: bool) -> Any:
        function, options = partial(self._function), _quick_options(self._tiny) if quick else None
        copy = jax.jit(function, static_argnames=self._names, compiler_options=options)
        self._copies.add(copy)
        return copy

    def _cache_size(self) -> int:
        """The number of programs, under the name that JAX gives it."""
        return sum(copy._cache_size() for copy in self._copies)


@lru_cache(maxsize=MAX_PROGRAMS)
def _recent(function: bounded_jit, quick: bool, signature: Hashable) -> Callable[..., Any]:
    return function._new_copy(quick)


def _quick_options(tiny: bool) -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    options: dict[str, Any] = {"xla_llvm_disable_expensive_passes": True}
    if not jax.config.read("jax_disable_most_optimizations"):  # which asks for level 0
        options["xla_backend_optimization_level"] = 1
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
        options |= {"xla_cpu_experimental_ynn_fusion_type": ""} if tiny else {}
    return options


@lru_cache(maxsize=64)
def quick_to_compile(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """The quick `bounded_jit` of a function, with the names of its static arguments."""
    return bounded_jit(function, static_argnames=static, quick=True)


def differentiated_as(full: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    """`plain`, with the derivatives of an equal function that is traced only if they are needed."""
    function = jax.custom_jvp(plain)
    function.defjvp(partial(jax.jvp, full))
    return function


@lru_cache(maxsize=64)
def vectorised(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jit` for long arrays: with 512-bit vectors, and the plainer of two schedules."""
    options = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_enable_concurrency_optimized_scheduler": False,
    }
    return jax.jit(function, compiler_options=options)
