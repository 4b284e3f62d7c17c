"""Switches that nobody declared, impulses, events, delays and complex states."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import fpinn
from benchmarks import switch_problems
from benchmarks.problems import Known
from fpinn import Problem, kernels, mittag_leffler

METHOD = fpinn.Collocation()


def decay(t, u):
    return -0.2 * u


def test_a_ten_minute_infusion_in_a_month():
    problem = Problem(lambda t, u: -0.1 * u + 600 * ((t > 50) & (t < 50 + 1 / 6)), 1.0, 0.8, 720)
    assert fpinn.solve(problem)(60.0) == pytest.approx(24.99089101451, abs=1e-7)


def side_by_side(parts):
    """Scalar problems on one span as the components of a system, which compiles once for all."""
    problems = [part.problem for part in parts]

    def rhs(t, u):
        return jnp.array([own.evaluate(t, x) for own, x in zip(problems, u, strict=True)])

    u0, orders = np.transpose([(own.u0, own.order) for own in problems])
    problem = Problem(rhs, u0, orders, problems[0].t_span)
    return Known(problem, lambda t: np.transpose([part.exact(t) for part in parts]))


@pytest.mark.parametrize("kinds", ["schedule table spike", "band threshold"])
def test_random_undeclared_switches(kinds, assert_kept):
    for seed in range(3):
        makers = (getattr(switch_problems, kind) for kind in kinds.split())
        known = side_by_side([make(np.random.default_rng(seed), 64.0) for make in makers])
        assert_kept(known, fpinn.solve(known.problem, METHOD), reference_error=1e-11)


def test_random_pulses(assert_kept):
    pulses = [switch_problems.pulse(np.random.default_rng(seed), 64.0) for seed in range(3)]
    known = side_by_side(pulses)
    assert_kept(known, fpinn.solve(known.problem, METHOD), reference_error=1e-11)


def test_every_spelling_of_a_narrow_pulse_is_found():
    """Each component gains an area of 1 from a pulse of its own."""
    width = 2.0**-20

    def in_a_loop(t):
        def add(k, total):
            return total + 0.5 * ((t >= 0.75 + k / 8) & (t < 0.75 + k / 8 + width))

        return lax.fori_loop(0, 2, add, 0.0)

    def rhs(t, u):
        def steps(start):
            return jnp.clip((t - start) / width, 0, 9)

        grid = jnp.array([0.6 - width, 0.6, 0.6 + width])
        pulses = [
            jnp.floor(steps(0.1)) == 1,
            jnp.round(steps(0.2)) == 2,
            jnp.eye(10)[5][steps(0.3).astype(int)],
            jnp.piecewise(t, [jnp.abs(t - 0.4) < width / 2], [1.0, 0.0]),
            jax.nn.relu(1 - jnp.abs(t - 0.5) / width),
            jnp.abs(t - grid).argmin() == 1,
            (jnp.tanh((t - 0.7) / width * 9) - jnp.tanh((t - 0.7 - width) / width * 9)) / 2,
            in_a_loop(t),
            jnp.sort(jnp.array([0, 1 - jnp.abs(t - 0.15) / width]))[1],
            jnp.argsort(jnp.array([0.25, t, 0.25 + width]))[1] == 1,
            lax.top_k(jnp.array([t, 0.35, 0.35 + width]), 2)[1][1] == 0,
            lax.cummax(jnp.array([0, 1 - ((t - 0.45) / width * 4 / 3) ** 2]))[1],
        ]
        return jnp.array(pulses) / width

    solution = fpinn.solve(Problem(rhs, np.ones(12), 1.0), METHOD)
    np.testing.assert_allclose(solution(1.0), 2, atol=1e-8)


def doublings(x, target, tolerance):
    """How many take x to the target, or else 5. Only the exit test reads the iterate."""

    def misses(state):
        return (state[0] < 5) & (jnp.abs(state[1] - target) > tolerance)

    return lax.while_loop(misses, lambda state: (state[0] + 1, 2 * state[1]), (0, x))[0]


def test_pulses_in_while_loops_are_found_and_their_margins_have_gradients():
    width, order = 2.0**-20, 0.6

    def rhs(t, u, first):
        edges = first + jnp.array([0, width, 0.25, 0.25 + width, np.inf])
        passed = lax.while_loop(lambda k: edges[k] < t, lambda k: k + 1, 0)

        def dose(state):
            since, total = state
            return since - 0.25, total + ((since - 0.125) ** 2 < (width / 2) ** 2)

        doses = lax.while_loop(lambda state: state[0] > 0, dose, (t - 0.5, 0.0))[1]
        return (passed % 2 + doses + (doublings(t, 3.5, 4 * width) == 3)) / width

    starts = np.r_[0.0625, 0.3125, np.array([0.4375, 0.625, 0.875]) - width / 2]
    rises = (1 - starts) ** order - (1 - starts - width) ** order
    problem = Problem(rhs, 0.0, order, params=0.0625)
    exact = rises.sum() / width / math.gamma(order + 1)
    assert fpinn.solve(problem, METHOD)(1.0) == pytest.approx(exact, rel=1e-7)

    def reading(first):
        watched = problem.replace(params=first).system.rhs
        undecided = jnp.full(watched.watch.of_state.size, np.nan)
        return watched.holding(undecided, -jnp.ones_like(undecided)).read(0.05, jnp.zeros(1))[1]

    assert jax.jit(jax.grad(lambda first: reading(first).margins[0]))(0.0625) == 1


def square_root(x):
    def improve(root):
        return (root + x / root) / 2

    return lax.while_loop(lambda root: jnp.abs(root**2 - x) > 1e-15 * x, improve, x)


@pytest.mark.filterwarnings("error::fpinn.SwitchWarning")
def test_a_loop_shows_its_band_in_u_and_its_spike_but_not_its_rounding():
    def rhs(t, u):
        def add(state):
            slower = 0.99 * ((u[0] > 0.3) & (u[0] < 0.30001))
            return 1, jnp.array([1 - slower, jnp.exp(-(((t - 0.7) / 1e-6) ** 2)) / 1e-6])

        rates = lax.while_loop(lambda state: state[0] < 1, add, (0, jnp.zeros(2)))[1]
        return jnp.r_[rates, square_root(1 + u[4]), 100 * (doublings(u[4], 4.4, 8e-6) == 3), 1]

    solution = fpinn.solve(Problem(rhs, [0.1, 1, 0, 1, 0], 1.0), METHOD, rtol=1e-6)
    exact = 1.1 - 99e-5, 1 + math.sqrt(math.pi), (2**1.5 - 1) / 1.5, 1 + 2e-4, 1
    np.testing.assert_allclose(solution(1.0), exact, rtol=1e-6)
    assert solution.windows < 300


def test_ranks_of_the_state_and_a_branch_that_is_undefined_past_its_switch(assert_kept):
    """Two components tie throughout, and the third overtakes both. The fourth runs dry."""

    def rhs(t, u):
        leads = jnp.argsort(u[:3])[2] == 2
        rates = jnp.array([1, 1, 2 + leads]) + 0 * jnp.sort(u[:3])
        return jnp.append(rates, -jnp.where(u[3] > 0, jnp.sqrt(u[3]), 0))

    def exact(t):
        overtaking = 0.5 + 2 * t + np.maximum(t - 0.5, 0)
        return np.c_[1 + t, 1 + t, overtaking, np.maximum(1 - t / 2, 0) ** 2]

    problem = Problem(rhs, [1, 1, 0.5, 1], 1.0, 3)
    assert_kept(Known(problem, exact), fpinn.solve(problem, METHOD))


@pytest.mark.parametrize("spelling", range(5))
@pytest.mark.parametrize("period", [0.1, 0.7, 1 / 3, 0.0137, 24.0])
def test_the_value_at_a_switch_is_that_before_it(period, spelling):
    share, delay, speed = 0.3, 0.37 * period, 2 * np.pi / period
    k, angle = np.arange(12), np.arcsin(0.99)
    edges = [
        (k * period, k * period + share * period),
        (k[::2] * period, k[1::2] * period),
        (k * period, (k + share) * period),
        (delay + k * period, delay + k * period + share * period),
        ((angle + 2 * np.pi * k) / speed, (np.pi - angle + 2 * np.pi * k) / speed),
    ][spelling]
    # The other spellings are read at a time that stands still.
    chosen = np.eye(5)[spelling]

    def rhs(t, u):
        t = jnp.where(chosen == 1, t, 0.9 * period)
        on = [
            t[0] % period < share * period,
            jnp.floor(t[1] / period) % 2 == 0,
            (t[2] / period) % 1 < share,
            (t[3] - delay) % period < share * period,
            jnp.sin(speed * t[4]) > 0.99,
        ]
        return chosen @ jnp.array(on)

    solution = fpinn.solve(Problem(rhs, 0.0, 0.3, 11.8 * period), METHOD)
    jumps = np.ravel(edges, order="F")
    # Where nothing is rounded, the switch acts at once.
    t = np.r_[jumps, jumps + 1e-12] if (period, spelling) == (24, 1) else jumps
    exact = np.maximum(t[:, None] - jumps, 0) ** 0.3 @ (-1) ** np.arange(len(jumps))
    np.testing.assert_allclose(solution(t), exact / math.gamma(1.3), atol=1e-8)


def test_a_band_in_u_on_a_fixed_mesh_and_in_a_sweep():
    def rhs(t, u, p):
        return u * (1 - u) - p["harvest"] * ((u > 0.7) & (u < 0.71))

    problem, method = Problem(rhs, 0.1, 1.0, 10, {"harvest": 0.15}), fpinn.Collocation(panels=4)
    assert fpinn.solve(problem, method)(5.0) == pytest.approx(0.9357325651897, abs=1e-9)
    with pytest.warns(fpinn.SweepWarning):
        ends = fpinn.sweep(problem, 5.0, method=method, harvest=[0, 0.15, 0.3])
    np.testing.assert_allclose(ends, [1 / (1 + 9 * math.exp(-5)), 0.9357325651897, np.nan])
    with pytest.raises(fpinn.SolveError, match="sticks") as caught:
        fpinn.solve(problem.replace(harvest=0.3), METHOD)
    assert caught.value.time == pytest.approx(math.log(21), abs=1e-7)


def test_doses_count_from_their_own_time_even_at_the_ends(assert_kept, tmp_path):
    times = np.array([0, 24, 48, 48, 100.0])

    def exact(t):
        lag = t[:, None] - times
        return (100 * (lag >= 0) * mittag_leffler(-0.2 * np.abs(lag) ** 0.7, 0.7)).sum(axis=1)

    problem = Problem(decay, 0.0, 0.7, 100, impulses=[(time, 100.0) for time in times])
    fpinn.solve(problem, METHOD).save(tmp_path / "doses.npz")
    solution = fpinn.load(tmp_path / "doses.npz")
    assert_kept(Known(problem, exact), solution)
    t = np.r_[times, np.nextafter(24, 0)]
    np.testing.assert_allclose(solution(t), exact(t), rtol=1e-8)
    doubled = fpinn.sweep(problem, t, impulse_changes=np.full((2, 5), [[100], [200]]))
    np.testing.assert_allclose(doubled, np.outer([1, 2], exact(t)), rtol=1e-8)


def test_events(tmp_path):
    def event(t, u):
        return u - level

    problem, level = Problem(lambda t, u: -u, 1.0, 0.7, 3), 0.5
    fpinn.solve(problem, METHOD, event=event).save(tmp_path / "half.npz")
    half = fpinn.load(tmp_path / "half.npz")
    assert half.event_time == half.t_span[1] == pytest.approx(0.6229995691044, abs=1e-10)
    for level in (0.0, 1.0):  # noqa: B007 (never reached, and only at t0)
        assert fpinn.solve(problem, METHOD, event=event).event_time is None
    level = 2.0
    dosed = fpinn.solve(problem.replace(impulses=[(1.5, 3.0)]), METHOD, event=event)
    assert dosed.event_time == 1.5 and dosed(1.5) > 3


@pytest.mark.parametrize("order", [0.3, 0.8, 1.0])
def test_delays(order, assert_kept):
    for lag, history in (1.0, 0.0), (0.1, 2.0), (1e-4, 0.5):
        known = switch_problems.delayed_decay(order, lag, 3.0, 0.6, history)
        assert_kept(known, fpinn.solve(known.problem, METHOD))


def test_two_lags_of_a_system_with_a_history_function(assert_kept):
    def curve(t):
        return jnp.stack([1 + jnp.abs(t) ** 1.5, jnp.where(t < -0.2, 3, 2 + t)], axis=-1)

    def rhs(t, u, lagged, p):
        own = jnp.array([math.gamma(2.5) / math.gamma(1.9) * t**0.9, t**0.1 / math.gamma(1.1)])
        return own + p * (lagged[0] * lagged[1][::-1] - curve(t - 0.3) * curve(t - 0.45)[::-1])

    problem = Problem.delayed(rhs, curve, [0.6, 0.9], [0.3, 0.45], 1.5, params=-0.3)
    assert_kept(Known(problem, curve), fpinn.solve(problem, METHOD))


def test_hutchinsons_equilibrium_turns_at_the_known_lag():
    def amplitudes(lag):
        problem = fpinn.models.hutchinson(0.97, 3.5, 19, lag, u0=19.01, t_span=60)
        u = np.asarray(fpinn.solve(problem, METHOD)(np.linspace(20, 60, 4000)))
        return np.ptp(u.reshape(2, -1), axis=1)

    assert np.diff(amplitudes(0.443)) < 0 < np.diff(amplitudes(0.446))


def test_hutchinsons_cycle_goes_on_after_its_first_windows_are_forgotten():
    u = fpinn.solve(fpinn.models.hutchinson(t_span=200), METHOD)(np.linspace(100, 200, 20000))
    assert np.ptp(u[:10000]) == pytest.approx(np.ptp(u[10000:]), rel=1e-2)


def test_a_complex_state(assert_kept, tmp_path):
    problem = Problem(lambda t, u: 1j * u, 1, 0.7, 2)
    fpinn.solve(problem, METHOD).save(tmp_path / "wave.npz")
    solution = fpinn.load(tmp_path / "wave.npz")
    assert solution(2.0) == pytest.approx(-0.08657230776589 + 0.5682063205864j, abs=1e-10)
    assert problem.evaluate(0.0, 2j) == -2
    np.testing.assert_allclose(
        fpinn.sweep(problem, 2.0, u0=[1, 2j]), solution(2.0) * np.array([1, 2j])
    )
    labels = [line.get_label() for line in solution.plot(tmp_path / "wave.png").axes[0].lines]
    assert labels == ["Re u", "Im u"]


def test_an_order_that_jumps_for_a_moment(assert_kept):
    def order(t):
        return jnp.where(jnp.abs(t - 0.5) < 1e-5, 0.9, 0.6)

    def rhs(t, u):
        return t ** (1 - order(t)) / jnp.exp(lax.lgamma(2 - order(t))) + 1 + t - u

    problem = Problem(rhs, 1.0, kernel=kernels.VariableOrder(order))
    assert_kept(Known(problem, lambda t: 1 + t), fpinn.solve(problem, METHOD))


def delayed(**changes):
    arguments = {"history": 1.0, "order": 0.5, "delays": [1.0], "t_span": 5} | changes
    return Problem.delayed(lambda t, u, lagged: -lagged[0], **arguments)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: delayed(delays=[-1.0]), "must not be negative"),
        (lambda: delayed(delays=[]), "one or more lags"),
        (lambda: delayed(history=lambda t: jnp.ones(2), u0=1.0), "history has shape"),
        (lambda: delayed(history=np.ones((2, 2))), "history has shape"),
        (lambda: delayed(impulses=[(6, 1.0)]), "outside the span"),
        (lambda: delayed(impulses=[(1, [1.0, 2.0])]), "shape of u0"),
        (lambda: delayed(impulses=[1.0, 2.0]), "pairs"),
        (lambda: delayed(impulses=(np.array([1, 2]), np.array([3, 4]))), "zip"),
        (lambda: fpinn.solve(delayed(), event=lambda t, u: u < 0.5), "changes sign"),
        (lambda: fpinn.solve(delayed(), fpinn.NeuralL1()), "NeuralL1 cannot take.*delays"),
        (lambda: fpinn.train_family(delayed(), {"order": (0.5, 1)}), "cannot take.*delays"),
    ],
)
def test_bad_input_names_its_cause(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_a_hundred_crossings_of_a_relay_keep_their_digits():
    problem = Problem(lambda t, u: jnp.array([u[1], -jnp.sign(u[0])]), [0.5, 0.0], 1.0, 200)
    solution = fpinn.solve(problem, METHOD)
    np.testing.assert_allclose(solution(200.0), problem.u0, atol=1e-10)


def test_a_tempered_dose_fades_as_u0_does():
    problem = Problem(decay, 0.0, 0.7, 10, impulses=[(2, 100.0)], kernel=kernels.Tempered(0.5))
    exact = 100 * math.exp(-1.5) * mittag_leffler(-0.2 * 3**0.7, 0.7)
    assert fpinn.solve(problem, METHOD)(5.0) == pytest.approx(float(exact), rel=1e-8)
