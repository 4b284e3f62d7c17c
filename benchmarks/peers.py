"""The growth models in the solvers that fpinn is compared with.

A peer's whole script imports this module, so it imports neither fpinn nor JAX.
"""

import math
import os
from functools import partial

import numpy as np

SOURCES = {
    "exponential": (1.0, lambda t, y: y),
    "logistic": (0.01, lambda t, y: 10 * y * (1 - y)),
    "harvesting": (0.4, lambda t, y: 5 * y * (1 - y) - 0.8 * (1 + np.sin(2 * np.pi * t))),
}
PYCAPUTO_METHODS = ("PECE", "PECE, 2 corrections", "ExplicitTrapezoidal", "Trapezoidal")
# The quickest method, grading and steps to 1e-8 at order 0.7, from `benchmarks.work_precision`.
BEST_PYCAPUTO = {
    "exponential": ("ExplicitTrapezoidal", 1.5, 3526),
    "logistic": ("ExplicitTrapezoidal", 2.0, 18_051),
    "harvesting": ("PECE, 2 corrections", 1.25, 20_000),
}


def run_pycaputo(source, u0, orders, end, method, grading, steps, jacobian=None):
    """The times and values of pycaputo's solution on a graded mesh."""
    from pycaputo.controller import make_graded_controller
    from pycaputo.derivatives import CaputoDerivative
    from pycaputo.events import StepCompleted
    from pycaputo.fode import caputo
    from pycaputo.stepping import evolve

    control = make_graded_controller(0.0, end, steps, r=grading)
    make = {
        "PECE": partial(caputo.PECE, corrector_iterations=1),
        "PECE, 2 corrections": partial(caputo.PECE, corrector_iterations=2),
        "ExplicitTrapezoidal": caputo.ExplicitTrapezoidal,
        "Trapezoidal": partial(caputo.Trapezoidal, source_jac=jacobian),
    }[method]
    derivatives = tuple(map(CaputoDerivative, orders))
    stepper = make(ds=derivatives, control=control, source=source, y0=(np.atleast_1d(u0),))
    events = evolve(stepper, dtinit=control.timesteps[0])
    done = [(event.t, event.y) for event in events if isinstance(event, StepCompleted)]
    return np.array([t for t, _ in done]).clip(0, end), np.array([y for _, y in done])


def pycaputo_model(name, order, *settings):
    u0, source = SOURCES[name]
    t, y = run_pycaputo(source, u0, [order], 1.0, *settings)
    return t, y[:, 0]


def fdeint_logistic(rates, order, t, steps, gradient):
    """A batch of logistic curves from FDEint, or the gradient of their sum in the rates."""
    import torch
    from FDEint import FDEint

    rate = torch.tensor(rates[:, None], dtype=torch.float32, requires_grad=gradient)
    start = torch.full((len(rates), 1), 0.01)
    times = torch.tensor(t, dtype=torch.float32)
    curves = FDEint(lambda t, y: rate * y * (1 - y), times, start, order, h=1 / steps)[..., 0]
    return (torch.autograd.grad(curves.sum(), rate)[0][:, 0] if gradient else curves).numpy()


def deepxde_logistic(order, rate, u0, steps, seed):
    """The times and values of the paper's method in DeepXDE, given the L1 scheme as a matrix.

    JAX was the quicker of its JAX and PyTorch back ends, and swish with a falling rate from 0.01
    the most accurate of three activations and two rates.
    """
    os.environ["DDE_BACKEND"] = "jax"
    import deepxde as dde

    dde.config.set_random_seed(seed)
    t = np.linspace(0, 1, 257)[:, None]
    integrals = -np.diff(np.maximum(t[1:] - t.T, 0) ** (1 - order)) / math.gamma(2 - order)
    matrix = np.float32(integrals @ np.diff(np.eye(len(t)), axis=0) / t[1])

    def residual(_, outputs):
        u = outputs[0]
        return matrix @ u - rate * u[1:] * (1 - u[1:])

    data = dde.data.PDE(dde.geometry.TimeDomain(0, 1), residual, [], anchors=np.float32(t))
    network = dde.nn.FNN([1, 42, 42, 1], "swish", "Glorot normal")
    network.apply_output_transform(lambda t, u: u0 + t * u)
    model = dde.Model(data, network)
    model.compile("adam", lr=0.01, decay=("cosine", steps, 1e-3), verbose=0)
    model.train(iterations=steps, display_every=steps, verbose=0)
    return t[:, 0], model.predict(np.float32(t))[:, 0]
