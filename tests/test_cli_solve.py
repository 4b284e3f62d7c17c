import errno
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import fpinn
from fpinn.cli import main

USER_FILE = """
import fpinn
print("a stray message")
problem = fpinn.Problem(lambda t, u, p: [u[1], -p["k"] * u[0]], [1, 0], 1, 3, {"k": 1.0})
"""


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(line):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        monkeypatch.setattr(sys, "argv", ["fpinn", "solve", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_table_plot_and_csv(run, tmp_path):
    code, out, _ = run("logistic --order 0.7 --order 1,0.9 --plot u.png --out u.csv")
    assert code == 0 and "0.9574983933" in out and "error estimate" in out
    last = np.loadtxt(tmp_path / "u.csv", delimiter=",", skiprows=1)[-1]
    np.testing.assert_allclose(last, [1, 0.957498393338, 0.995525517930, 0.979541193279], atol=1e-9)
    assert (tmp_path / "u.png").stat().st_size > 10_000


def test_json_and_stored_solution(run, tmp_path):
    _, out, _ = run("Exponential --order 1 --rate -2 --u0 3 --t0 1 --t-end 2 --json --out u.npz")
    record = json.loads(out)
    assert record["u"][-1] == pytest.approx(3 * np.exp(-2)) == fpinn.load(tmp_path / "u.npz")(2)
    assert 0 < record["error"] < 3e-8


def test_a_users_file(run, tmp_path):
    (tmp_path / "spring.py").write_text(USER_FILE)
    _, out, err = run("spring.py --set k=4 --method collocation --json --phase --plot p.svg")
    assert json.loads(out)["u"][-1] == pytest.approx([np.cos(6), -2 * np.sin(6)])
    assert "a stray message" in err and (tmp_path / "p.svg").exists()


def test_one_failing_order_does_not_stop_the_rest(run):
    code, out, err = run("harvesting --order 0.4,0.7")
    assert code == 1 and "0.746679295" in out and "order 0.4" in err and "blows up" in err


@pytest.mark.parametrize(
    "line, words",
    [
        ("logistics", "Choose from exponential"),
        ("logistic --order -1", "above 0"),
        ("logistic --order x", "needs numbers"),
        ("logistic --u0 0,5", "decimals"),
        ("exponential --capacity 2", "has no capacity"),
        ("logistic --t-end -1", "end after"),
        ("logistic --plot missing/u.png", "folder does not exist"),
        ("logistic --phase --plot u.png", "two components"),
        ("missing.py", "no file"),
        ("empty.py", "defines no problem"),
        ("broken.py", "line 2: NameError"),
    ],
)
def test_bad_input(run, tmp_path, line, words):
    (tmp_path / "empty.py").touch()
    (tmp_path / "broken.py").write_text("x = 1\nproblem = Problem()\n")
    code, _, err = run(line)
    assert code == 2 and words in err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_gives_one_line(run, monkeypatch):
    code, _, err = run("logistic --out /dev/full")
    assert (code, err.count("\n")) == (2, 1) and "/dev/full: No space left" in err
    with Path("/dev/full").open("w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        code, _, err = run("logistic")
    assert (code, err.count("\n")) == (2, 1) and "No space left" in err


def test_an_unwritable_file_is_refused_before_the_work(run, monkeypatch):
    def denied(dir):  # a folder's mode would not stop the root user
        raise PermissionError(errno.EACCES, "Permission denied", f"{dir}/scratch")

    monkeypatch.setattr(tempfile, "TemporaryFile", denied)
    code, out, err = run("logistic --out u.csv")
    assert (code, out) == (2, "") and "Cannot write u.csv: Permission denied" in err


def test_a_format_that_cannot_be_drawn_is_refused_before_the_work(run):
    code, out, err = run("logistic --plot u.doc")
    assert (code, out) == (2, "") and "not supported" in err


def test_a_damaged_cache_entry_is_replaced(tmp_path):
    program = f"""
import pathlib
from fpinn.cli.cache import keep_compiled_programs
keep_compiled_programs({str(tmp_path)!r})
import jax
jax.jit(jax.lax.sin)(1.0)
(entry,) = pathlib.Path({str(tmp_path)!r}).glob("*sin*")
entry.write_bytes(entry.read_bytes()[:20])
jax.clear_caches()
jax.jit(jax.lax.sin)(1.0)
assert entry.stat().st_size > 20
"""
    own = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    result = subprocess.run(
        [sys.executable, "-c", program], env=own, capture_output=True, text=True
    )
    assert result.returncode == 0 and "cache" not in result.stderr


def test_help_does_not_load_jax():
    command = [sys.executable, "-X", "importtime", "-m", "fpinn", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "solve" in result.stdout and "jax" not in result.stderr and "numpy" not in result.stderr


def test_extinction_is_reported_as_that(run):
    code, _, messages = run("harvesting --order 0.4 --method collocation")
    assert code == 1 and "--stop-at-extinction" in messages
    line = "harvesting --order 0.4,1 --method collocation --stop-at-extinction --json"
    code, out, messages = run(line)
    dying, living = json.loads(out)
    assert code == 0 and "Extinction at t = 0.2282902" in messages
    assert dying["extinction"] == dying["t"][-1] == pytest.approx(0.22829028, abs=1e-8)
    assert living["extinction"] is None and living["t"][-1] == 1


def test_pinn_with_a_plot_of_its_loss(run, tmp_path):
    code, out, _ = run("logistic --method pinn --hidden 42,42 --json --loss-plot loss.png")
    record = json.loads(out)
    assert code == 0 and record["method"] == "PINN"
    assert abs(record["u"][-1] - 0.957498393338) <= record["error"] <= 1e-6
    assert (tmp_path / "loss.png").stat().st_size > 10_000


def test_the_papers_six_figures(run, tmp_path):
    code, out, _ = run("paper --figures new/folder")
    assert code == 0 and "harvesting" in out
    assert len(list(tmp_path.glob("new/folder/figure-[1-6].png"))) == 6


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("paper --t0 0", "takes only"),
        ("logistic --figures here", "fpinn solve paper"),
        ("logistic --hidden 8", "--method pinn"),
        ("logistic --method pinn --hidden 8,x", "whole numbers"),
    ],
)
def test_options_that_do_not_go_together(run, line, message):
    code, _, error = run(line)
    assert code and message in error
