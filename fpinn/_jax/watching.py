"""Running a function of time and state while watching its switches and spikes.

With its decisions *held*, a function that jumps continues smoothly past the jump. A solver can then
step over that place, find the margin's zero, and step again, as Modelica's tools do.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from fpinn._jax.derivatives import through_its_jacobian
from fpinn._jax.loops import Operand, loop_parts, read_by_the_test, watched_loop
from fpinn._jax.snapshot import scan_counts
from fpinn._jax.switches import (
    KINKS,
    SPIKES,
    STEEP_POWER,
    SWITCHES,
    UNREADABLE,
    WAVES,
    Reading,
    Switch,
)

_SEEN_THROUGH = {"relu", "relu6", "users_function"}  # other custom derivatives count as smooth
# Rules for an operation on whose switches no window can end. They only draw the search closer.
_INDIRECT = "indirect"
_HIDDEN = "hidden"  # and some do not even that
# A comparison of the time finds the float that its user would write, even after these operations.
_EXACT = {
    *("broadcast_in_dim", "reshape", "squeeze", "slice", "concatenate", "select_n"),
    *("convert_element_type", "stop_gradient", "neg", "abs", "max", "min"),
}


class Varies(IntEnum):
    """What a value changes with while all decisions are held."""

    NEVER = 0
    WITH_TIME = 1
    WITH_SHIFTED_TIME = 2
    WITH_ROUNDED_TIME = 3  # as t / period is, whose switches are uncertain by a few floats
    WITH_STATE = 4
    # A PDE would switch at one point after another, which is left to the error estimate.
    WITH_PLACE = 5  # only spikes are watched
    WITH_FIELD = 6  # nothing is


_Ran = tuple[list[Array], list[Reading]]  # an equation's results, and what its switches show
_NO_SWITCHES = np.zeros(0, int)


class _Step(NamedTuple):
    eqn: core.JaxprEqn
    moved_by: np.ndarray = _NO_SWITCHES  # a `Varies` for each of its switches
    rule: str | None = None  # a key of SWITCHES, SPIKES or WAVES
    inner: tuple["Watch", ...] = ()
    loop: Callable[..., tuple[list[Array], Reading]] | None = None  # see `watched_loop`
    may_converge: bool = False  # its exit depends on an iterate


@dataclass(frozen=True, eq=False)
class Watch:
    """A jaxpr, with what there is to watch in each of its equations."""

    closed: core.ClosedJaxpr
    steps: list[_Step]
    results: list[Varies]
    varies: dict[core.Var, Varies]

    @classmethod
    def of(cls, closed: core.ClosedJaxpr, inputs: Sequence[Varies]) -> "Watch":
        varies = dict(zip(closed.jaxpr.invars, inputs, strict=True))

        def read(atoms: Sequence[core.Var | core.Literal]) -> list[Varies]:
            return [
                Varies.NEVER if isinstance(a, core.Literal) else varies.get(a, Varies.NEVER)
                for a in atoms
            ]

        steps = []
        for eqn in closed.jaxpr.eqns:
            step, results = _planned(eqn, read(eqn.invars))
            steps.append(step)
            varies |= {
                var: how
                for var, how in zip(eqn.outvars, results, strict=True)
                if _is(var, jnp.inexact)
            }
        return cls(closed, steps, read(closed.jaxpr.outvars), varies)

    @cached_property
    def moved_by(self) -> np.ndarray:
        """For each switch, what its argument `Varies` with."""
        return _moved_by(self.steps)

    @cached_property
    def of_state(self) -> np.ndarray:
        """For each switch, whether the state moves it, and not the time alone."""
        return self.moved_by == Varies.WITH_STATE

    @cached_property
    def jumps(self) -> np.ndarray:
        """For each switch, whether its result jumps, and has not just a kink."""
        parts = [
            np.resize(np.concatenate([inner.jumps for inner in step.inner]), step.moved_by.size)
            if step.inner
            else np.full(step.moved_by.size, step.rule not in KINKS)
            for step in self.steps
        ]
        return np.concatenate([np.zeros(0, bool), *parts])

    def uses(self, rules: Container[str | None]) -> bool:
        return any(
            step.rule in rules or any(inner.uses(rules) for inner in step.inner)
            for step in self.steps
        )

    @cached_property
    def opaque(self) -> bool:
        """Whether it may have switches that cannot be located."""
        return self.uses({_INDIRECT, _HIDDEN})

    @cached_property
    def blind(self) -> bool:
        """Whether it may have switches that only a sample between them would show."""
        return self.uses({_HIDDEN})

    @cached_property
    def loses_jumps(self) -> bool:
        """Whether the state may cause a jump in a loop, whose time no derivative can follow."""

        def loses(step: _Step) -> bool:
            if step.loop and step.rule == _INDIRECT:
                parts = step.inner[1:] if step.may_converge else step.inner
                return any((part.of_state & part.jumps).any() for part in parts)
            return not step.rule and any(part.loses_jumps for part in step.inner)

        return any(map(loses, self.steps))

    def freely(self, inputs: Sequence[Array]) -> tuple[list[Array], Reading]:
        """The results with no decision held."""
        undecided = jnp.full(self.of_state.size, np.nan, float)
        return self(inputs, undecided, jnp.full_like(undecided, -np.inf))

    @cached_property
    def can_hide(self) -> bool:
        """Whether anything may happen between two samples that neither shows."""
        return bool(self.of_state.size) or self.uses(SPIKES) or self.opaque

    def __call__(
        self, inputs: Sequence[Array], held: Array, band: Array | None
    ) -> tuple[list[Array], Reading]:
        """The results under the decisions `held`, except where a margin is below -`band`."""
        jaxpr = self.closed.jaxpr
        values = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*self.closed.consts, *inputs], strict=True)
        )

        def read(atoms: Sequence[core.Var | core.Literal]) -> list[Array]:
            return [a.val if isinstance(a, core.Literal) else values[a] for a in atoms]

        readings, first = [_nothing(held)], 0
        for step in self.steps:
            own = slice(first, first := first + step.moved_by.size)
            results, reading = _run(
                step, read(step.eqn.invars), held[own], None if band is None else band[own]
            )
            values.update(zip(step.eqn.outvars, results, strict=True))
            readings += reading
        return read(jaxpr.outvars), Reading(*map(jnp.concatenate, zip(*readings, strict=True)))


def _size(atom: Any) -> int:
    return atom.aval.size


def _is(atom: Any, kind: type) -> bool:
    return jnp.issubdtype(atom.aval.dtype, kind)


def _nothing(like: Array) -> Reading:
    like = like.ravel()
    return Reading(*[like[:0]] * 4)


def _moved_by(parts: Sequence[_Step | Watch]) -> np.ndarray:
    return np.concatenate([_NO_SWITCHES, *(part.moved_by for part in parts)])


def _planned(eqn: core.JaxprEqn, inputs: list[Varies]) -> tuple[_Step, list[Varies]]:
    """What to watch in one equation, and what its results vary with."""
    name, most = eqn.primitive.name, max(inputs, default=Varies.NEVER)
    results = [_after(name, most)] * len(eqn.outvars)
    in_time = any(Varies.NEVER < how < Varies.WITH_STATE for how in inputs)
    if not most or (most == Varies.WITH_FIELD and not in_time):
        return _Step(eqn), results
    if name == "custom_jvp_call":
        name = eqn.params["call_jaxpr"].jaxpr.debug_info.func_name
    if name == "while" and most < Varies.WITH_PLACE:
        return _planned_loop(eqn, inputs), results
    if bodies := _bodies(eqn, name):
        inner = tuple(Watch.of(body, _passed_on(eqn, inputs, body)) for body in bodies)
        if name in _SEEN_THROUGH and inner[0].opaque:  # its inside may have no derivative
            return _Step(eqn, rule=_INDIRECT, inner=inner), results
        results = [max(each) for each in zip(*(watch.results for watch in inner), strict=True)]
        moved_by = np.tile(_moved_by(inner), eqn.params.get("length", 1))
        return _Step(eqn, moved_by, inner=inner), results
    if _is_switch(eqn) and most < Varies.WITH_PLACE:
        moved_by = np.full(_size(eqn.outvars[0]), results[0] if name == "rem" else most)
        is_step = name in ("sign", "floor", "round", "ceil")
        return _Step(eqn, moved_by, name), [Varies.NEVER] if is_step else results
    if most == Varies.WITH_FIELD:
        return _Step(eqn), results
    return _Step(eqn, rule=_other_rule(eqn, name, inputs)), results


def _after(name: str, how: Varies) -> Varies:
    """What the result of an operation varies with, if its operands vary so."""
    if not how or name in _EXACT or (name == "rem" and how == Varies.WITH_TIME):
        return how
    shifts = name in ("add", "sub")
    return max(how, Varies.WITH_SHIFTED_TIME if shifts else Varies.WITH_ROUNDED_TIME)


def _planned_loop(eqn: core.JaxprEqn, inputs: list[Varies]) -> _Step:
    """The switches of a `while_loop` are located if the time alone moves them.

    Those of its body on an iterate are not even watched: a bisection has one for each binary digit.
    """
    for_test, for_body, start = loop_parts(eqn, inputs)

    def watches(least: Varies) -> tuple[tuple[Watch, Watch], set[int]]:
        """Of the test and the body, where iterates vary at least so. And their places."""
        carried, before = start, None
        while carried != before:
            body, before = Watch.of(eqn.params["body_jaxpr"], [*for_body, *carried]), carried
            iterates = {i for i in range(len(start)) if _is_iterate(body, i)}
            carried = [
                max(how, least, body.results[i]) if i in iterates else how
                for i, how in enumerate(before)
            ]
        return (Watch.of(eqn.params["cond_jaxpr"], [*for_test, *carried]), body), iterates

    (inner, iterates), (blind, _) = watches(Varies.NEVER), watches(Varies.WITH_FIELD)
    in_test, in_body = (
        a.moved_by.size > b.moved_by.size for a, b in zip(inner, blind, strict=True)
    )
    if in_body:
        return _loop_step(eqn, blind, set())._replace(rule=_HIDDEN)
    step = _loop_step(eqn, inner, read_by_the_test(eqn) & iterates if in_test else set())
    unreal = jnp.complexfloating, jax.dtypes.prng_key
    is_real = not any(_is(var, kind) for var in eqn.invars for kind in unreal)
    if not is_real or any(watch.of_state.any() or watch.opaque for watch in inner):
        return step._replace(rule=_INDIRECT)
    assert step.loop is not None
    return step._replace(moved_by=_moved_by(inner), loop=jax.jit(through_its_jacobian(step.loop)))


def _loop_step(eqn: core.JaxprEqn, inner: tuple[Watch, Watch], iterates: set[int]) -> _Step:
    """A march reads a loop in many places, and `jit` traces it once for all of them."""
    loop = partial(watched_loop, eqn, inner[0].freely, inner[1].freely, sorted(iterates))
    return _Step(eqn, inner=inner, loop=jax.jit(loop), may_converge=bool(iterates))


def _is_iterate(body: Watch, index: int) -> bool:
    """Whether a turn makes a carried value vary, and does more than shift it by a constant."""
    jaxpr = body.closed.jaxpr
    old, new = jaxpr.invars[index - len(jaxpr.outvars)], jaxpr.outvars[index]
    for eqn in jaxpr.eqns:
        if eqn.outvars[0] is new and eqn.primitive.name in ("add", "sub"):
            others = [a for a in eqn.invars if a is not old and not isinstance(a, core.Literal)]
            return any(body.varies.get(other) for other in others)
    return bool(body.results[index]) and new is not old


def _is_switch(eqn: core.JaxprEqn) -> bool:
    name, real = eqn.primitive.name, all(_is(atom, jnp.floating) for atom in eqn.invars)
    if name == "convert_element_type":
        return real and _is(eqn.outvars[0], jnp.integer)
    if name == "sort":
        return _is(eqn.invars[0], jnp.floating) and eqn.params["num_keys"] == 1
    return real and name in SWITCHES


def _other_rule(eqn: core.JaxprEqn, name: str, inputs: list[Varies]) -> str | None:
    """The key of a spike, a wave or an opaque operation, if the equation is one."""
    if name == "pow" and inputs[1]:
        return "varying_exponent"
    if name == "div" and not inputs[1]:
        return None
    if name == "integer_pow" and 0 <= eqn.params["y"] <= STEEP_POWER:
        return None
    if name in UNREADABLE or name == "while":
        return _HIDDEN
    return name if name in SPIKES or name in WAVES else None


def _passed_on(eqn: core.JaxprEqn, inputs: list[Varies], body: core.ClosedJaxpr) -> list[Varies]:
    """What the inputs of a body vary with. What a scan carries may take on anything that enters."""
    carried = _scan_parts(eqn, [*range(len(inputs))])[1] if eqn.primitive.name == "scan" else []
    reals = [i for i in carried if _is(eqn.invars[i], jnp.inexact)]
    inputs = [max(inputs) if i in reals else how for i, how in enumerate(inputs)]
    return inputs[len(inputs) - len(body.in_avals) :]


def _bodies(eqn: core.JaxprEqn, name: str) -> Sequence[core.ClosedJaxpr]:
    if name == "cond" and eqn.params.get("branches_platforms") is None:
        return eqn.params["branches"]
    if name in _SEEN_THROUGH:
        return [eqn.params["call_jaxpr"]]
    return [eqn.params["jaxpr"]] if name in ("jit", "scan") else []


def _scan_parts(eqn: core.JaxprEqn, operands: list[Operand]) -> tuple[list[Operand], ...]:
    """The fixed operands, the carried ones and the scanned ones."""
    fixed, carried = scan_counts(eqn)
    return operands[:fixed], operands[fixed : fixed + carried], operands[fixed + carried :]


def _run(step: _Step, inputs: list[Array], held: Array, band: Array | None) -> _Ran:
    eqn, name = step.eqn, step.eqn.primitive.name
    if step.inner and not step.rule and name in _CONTROL_FLOW:
        return _CONTROL_FLOW[name](step, inputs, held, band)
    results = eqn.primitive.bind(*inputs, **eqn.primitive.get_bind_params(eqn.params))
    results = results if eqn.primitive.multiple_results else [results]
    if step.inner and step.rule:
        return results, [_as_phases(step, _freely(step, *jax.lax.stop_gradient(inputs))[1])]
    if step.inner:  # its custom derivative must stay, so it is watched but not held
        return results, [step.inner[0](inputs, held, band)[1]]
    if step.rule in SWITCHES:
        switch = SWITCHES[step.rule](eqn, jnp.asarray(results[0]), *inputs)
        held, reading = _decided(switch, held, band)
        if switch.result:
            changed = jax.tree.leaves(switch.result(jax.lax.stop_gradient(held)))
            results = [
                x.astype(jnp.result_type(free)) for x, free in zip(changed, results, strict=True)
            ]
        return results, [reading]
    if phase := (SPIKES | WAVES).get(step.rule or ""):
        phases = phase(*map(jnp.asarray, inputs), **eqn.params).astype(held.dtype).ravel()
        return results, [_nothing(held)._replace(phases=phases)]
    return results, []


def _decided(switch: Switch, held: Array, band: Array | None) -> tuple[Array, Reading]:
    """The decisions to use, in the switch's own shape, and its reading."""
    decision, held = switch.decision.astype(held.dtype), held.reshape(switch.decision.shape)
    if band is not None:
        held = jnp.where(switch.margin(held) >= -band.reshape(held.shape), held, decision)
    parts = (part.astype(held.dtype).ravel() for part in (decision, held, switch.margin(held)))
    return held, Reading._make([*parts, _nothing(held).phases])


def _freely(step: _Step, *inputs: Array) -> tuple[list[Array], Reading]:
    return step.loop(*inputs) if step.loop else step.inner[0].freely(inputs)


def _as_phases(step: _Step, reading: Reading) -> Reading:
    """Phases that move by more than 1 where a decision changes, or a margin nears 0."""
    switches = (
        () if step.may_converge else (2 * reading.decisions, jnp.log(jnp.abs(reading.margins)))
    )
    return _nothing(reading.phases)._replace(phases=jnp.concatenate([*switches, reading.phases]))


def _while(step: _Step, inputs: list[Array], held: Array, band: Array | None) -> _Ran:
    """Its switches are not held, which those in time alone do not need."""
    results, (decisions, _, margins, phases) = _freely(step, *inputs)
    switch = Switch(decisions, lambda held: jnp.where(held == decisions, margins, -margins), None)
    return results, [_decided(switch, held, band)[1]._replace(phases=phases)]


def _call(step: _Step, inputs: list[Array], held: Array, band: Array | None) -> _Ran:
    results, reading = step.inner[0](inputs, held, band)
    return results, [reading]


def _cond(step: _Step, inputs: list[Array], held: Array, band: Array | None) -> _Ran:
    """Every branch runs, as under `vmap`, and no derivative passes through those not taken."""
    (index, *operands), first, branches, readings = inputs, 0, [], []
    for number, watch in enumerate(step.inner):
        own = slice(first, first := first + watch.of_state.size)
        guarded = [jnp.where(index == number, x, jax.lax.stop_gradient(x)) for x in operands]
        results, reading = watch(guarded, held[own], None if band is None else band[own])
        branches.append(results)
        readings.append(reading)
    return [jax.lax.select_n(index, *cases) for cases in zip(*branches, strict=True)], readings


def _scan(step: _Step, inputs: list[Array], held: Array, band: Array | None) -> _Ran:
    (fixed, start, rows), length = _scan_parts(step.eqn, inputs), step.eqn.params["length"]

    def turn(carry: list[Array], row: Any) -> tuple[list[Array], Any]:
        results, reading = step.inner[0]([*fixed, *carry, *row[0]], *row[1])
        return results[: len(start)], (results[len(start) :], reading)

    by_turn = jax.tree.map(lambda x: x.reshape(length, step.inner[0].of_state.size), (held, band))
    carry, (stacked, reading) = jax.lax.scan(
        turn, start, (rows, by_turn), length, step.eqn.params["reverse"]
    )
    return [*carry, *stacked], [jax.tree.map(jnp.ravel, reading)]


_CONTROL_FLOW: dict[str, Callable[..., _Ran]] = {
    "jit": _call,
    "cond": _cond,
    "scan": _scan,
    "while": _while,
}
