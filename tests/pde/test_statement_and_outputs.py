import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import fpinn
from benchmarks import pde_problems
from fpinn import pde
from fpinn.cli import app

HEAT = pde_problems.subdiffusion(1)
SQUARE = pde.Box([0, 0], [1, 1])
WALL = pde.Dirichlet()
STORED = Path(__file__).parents[1] / "stored" / "grid-2.npz"
FILE = """
from benchmarks.pde_problems import subdiffusion

problem = subdiffusion(1).replace(u0=1.0)
"""


def pose(rhs=lambda t, x, u: u.laplacian, u0=1.0, order=0.5, domain=HEAT.domain, **more):
    return pde.Problem(rhs, u0, order, domain=domain, **{"boundary": WALL} | more)


@pytest.fixture(scope="module")
def solution():
    return fpinn.solve(HEAT)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"boundary": None}, "needs a boundary"),
        ({"boundary": {"left": WALL}}, "missing for 'right'"),
        ({"boundary": {"left": WALL, "right": WALL, "top": WALL}}, "names the side 'top'"),
        ({"boundary": {"left": WALL, "right": pde.Periodic()}}, "Only one of"),
        ({"boundary": (WALL, WALL)}, "give a dict"),
        ({"boundary": 0.0}, "A boundary condition is"),
        ({"boundary": pde.Robin(0, 0)}, "a = b = 0"),
        ({"boundary": pde.Dirichlet(lambda x: x)}, r"function of \(t, x\)"),
        ({"boundary": pde.Dirichlet([1, 2])}, "one for each field"),
        ({"boundary": pde.Periodic(), "domain": pde.Ball([0, 0], 1)}, "no opposite sides"),
        ({"rhs": lambda t, x, u: u * (1 - u)}, "u.value"),
        ({"rhs": lambda t, x, u: -u.grad[0]}, "drop the index"),
        ({"rhs": lambda t, u: u.value}, r"rhs\(t, x, u\)"),
        ({"rhs": lambda x, t, u: u.value}, "time first"),
        ({"rhs": lambda t, x, u: 1j * u.laplacian}, "must be real"),
        ({"rhs": lambda t, x, u: u[1].value}, "no field 1"),
        ({"rhs": lambda t, x, u: jnp.sin(u)}, "u.value"),
        ({"u0": np.ones(11)}, "jnp.interp"),
        ({"u0": lambda x: np.sin(x)}, "jax.numpy"),
        ({"order": 2.5}, "at most 2"),
        ({"order": [0.5, 2.5], "u0": [0, 0]}, "at most 2"),
        ({"order": 1.5}, "derivatives0"),
        ({"rhs": lambda t, x, u: u.laplace}, "no u.laplace. Write u.value"),
        ({"rhs": lambda t, x, u: u.grad, "domain": SQUARE}, r"u.grad\[0\]"),
        ({"u0": lambda x, y: x * y, "domain": SQUARE}, r"x\[0\] and x\[1\]"),
        ({"domain": (0, 1)}, "pde.Interval"),
    ],
)
def test_a_bad_statement_names_its_cause(arguments, message):
    with pytest.raises((TypeError, ValueError, IndexError, AttributeError), match=message):
        pose(**arguments)


def test_a_problem_is_a_snapshot():
    level = 1.0
    problem = pose(u0=lambda x: level * x, boundary=pde.Dirichlet(lambda t, x: level))
    level = 2.0
    definition = problem.replace(order=0.7).definition
    assert definition.initial(jnp.ones(1)) == definition.sides[0].value(0.0, jnp.ones(1)) == 1


def test_shapes_and_pairs(solution):
    t, x = np.array([[0.1, 0.2, 0.3]]), np.array([0.2, 0.5, 0.9])
    assert solution(t, x).shape == (1, 3, 3)
    assert solution(0.1, 0.5).shape == ()
    assert solution([], x).shape == (0, 3)
    assert solution.at(t[0], x) == pytest.approx(np.diag(solution(t[0], x)), rel=1e-13)


@pytest.mark.parametrize("t, x", [(0.5, 1.01), (0.5, np.nan), (1.01, 0.5)])
def test_nothing_is_given_outside(solution, t, x):
    with pytest.raises(ValueError, match="outside"):
        solution(t, x)


def test_saved_and_stored_solutions_open(solution, tmp_path):
    solution.save(tmp_path / "u.npz")
    assert fpinn.load(tmp_path / "u.npz")(0.3, 0.4) == solution(0.3, 0.4)
    stored = fpinn.load(STORED)
    assert stored(1.0, 0.5) == pytest.approx(0.05687533871908, abs=stored.error)


def test_snapshots_hold_the_solution_and_a_label_stays_text(solution, tmp_path):
    ax = solution.plot(tmp_path / "u.png", times=[0.1, 1], labels=["$5 \\x"]).axes[0]
    x, u = ax.lines[1].get_data()
    assert u == pytest.approx(solution(1.0, x))


def test_the_command_writes_a_table_a_plot_and_a_film(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pde.Solution.animate, "__kwdefaults__", {"frames": 3, "labels": None})
    Path("slab.py").write_text(FILE)
    options = "--order 0.6 --points 101 --out u.csv --plot u.png --animation u.gif --json"
    result = CliRunner().invoke(app, ["solve", "slab.py", *options.split()])
    assert json.loads(result.stdout)["u"][1][50] == pytest.approx(0.6691114717921, abs=1e-7)
    table = np.loadtxt("u.csv", delimiter=",", skiprows=1)
    assert table[101 + 5] == pytest.approx([0.01, 0.05, 0.1358619158854], abs=1e-7)
    assert Image.open("u.gif").n_frames == 3
    assert "u(0.5)" in CliRunner().invoke(app, ["solve", "slab.py"]).stdout
