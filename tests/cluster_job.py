"""One host of tests/test_clusters.py: `cluster_job.py FOLDER`, with Slurm's variables set."""

import sys
import time
from pathlib import Path

import jax
import numpy as np

import fpinn
from fpinn import cli, wu_baleanu

# Few steps, since each takes two hosts a quarter of a second.
SETTINGS = wu_baleanu.Training(
    width=4, epochs=4, dropout_epochs=3, batch=32, fraction=0.0005, noise=0.01
)
TIMES, RATES = np.linspace(0, 1, 5), np.linspace(-1, 1, 7)


def join_by_command(records):
    """`fpinn infer --slurm`, which connects the hosts. Returns its exit status."""
    sys.argv = ["fpinn", "infer", str(records), "--slurm", "--json"]
    try:
        cli.main()
    except SystemExit as stop:
        return stop.code


def inferred(records):
    found = wu_baleanu.infer(np.loadtxt(records))
    return {"mu": found.mu, "interval": found.nu_interval}


def swept():
    problem, method = fpinn.models.exponential(order=1), fpinn.Collocation(panels=4)
    return {"curves": fpinn.sweep(problem, TIMES, rate=RATES, method=method)}


def trained(checkpoints, after_epoch=lambda epoch: None):
    history = []

    def on_epoch(epoch, loss, error, best):
        history.append([epoch, loss, error])
        after_epoch(epoch)

    best = wu_baleanu.train(SETTINGS, checkpoints, on_epoch)
    weights = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(best.variables)])
    return {"weights": weights, "history": np.array(history)}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    assert join_by_command(folder / "runs.txt") == 0
    rank = jax.process_index()

    def wait_to_be_killed(epoch):
        if epoch == 3:
            (folder / f"{rank}.waiting").touch()
            time.sleep(400)

    results = trained(folder / "begun") | inferred(folder / "runs.txt") | swept()
    np.savez(folder / f"{rank}.npz", devices=jax.device_count(), **results)
    trained(folder / "killed", wait_to_be_killed)
