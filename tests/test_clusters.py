"""Runs move between one device and two processes, and end as if one device had made it all."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from fpinn.wu_baleanu import trajectory
from tests import cluster_job
from tests.maps.conftest import whole_chunks  # noqa: F401


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def run_hosts_until_they_wait(folder):
    """Two Slurm tasks with two devices each, which print to one file."""
    port = str(free_port())
    variables = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_COORDINATOR_PORT": port,
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NTASKS": "2",
        "SLURM_LOCALID": "0",
    }
    command, deadline = [sys.executable, cluster_job.__file__, folder], time.monotonic() + 400
    with (folder / "out.json").open("a") as out:
        hosts = [
            subprocess.Popen(command, env=variables | {"SLURM_PROCID": rank}, stdout=out)
            for rank in "01"
        ]
    try:
        while len([*folder.glob("*.waiting")]) < len(hosts):
            assert all(host.poll() is None for host in hosts) and time.monotonic() < deadline
            time.sleep(0.1)
    finally:
        for host in hosts:
            host.kill()
            host.wait()


@pytest.mark.usefixtures("whole_chunks")
def test_devices_and_hosts_agree_with_one_device_and_a_killed_run_resumes(tmp_path):
    def hand_over(epoch):
        # The hosts go on from these, since Adam's first steps magnify the rounding of a gradient.
        if folder := {2: "killed", 3: "begun"}.get(epoch):
            written = f"checkpoint_{epoch - 1}"
            shutil.copytree(tmp_path / "whole" / written, tmp_path / folder / written)

    def assert_ends_alike(run):
        history = expected["history"][-len(run["history"]) :]
        np.testing.assert_allclose(run["history"], history, atol=1e-4)
        np.testing.assert_allclose(run["weights"], expected["weights"], atol=1e-3)

    exact, records = trajectory(np.linspace(2.1, 2.7, 7), 0.8, 0.3, 30), tmp_path / "runs.txt"
    np.savetxt(records, np.random.default_rng(0).normal(exact, [[0]] + [[0.01]] * 6))
    expected = cluster_job.trained(tmp_path / "whole", hand_over) | cluster_job.inferred(records)
    expected["curves"] = np.exp(np.outer(cluster_job.RATES, cluster_job.TIMES))
    assert expected["history"][-1, 2] < expected["history"][0, 2]

    run_hosts_until_they_wait(tmp_path)
    printed = json.loads((tmp_path / "out.json").read_text())  # once, and with nothing else
    np.testing.assert_allclose([row["mu"] for row in printed], expected["mu"], atol=1e-6)
    assert (printed[0]["mu"], printed[0]["nu"]) == pytest.approx((2.1, 0.8), abs=1e-10)
    for rank in 0, 1:
        with np.load(tmp_path / f"{rank}.npz") as results:
            assert results["devices"] == 4 and len(results["history"]) == 2
            assert_ends_alike(results)
            for name, tolerance in ("mu", 1e-6), ("interval", 1e-6), ("curves", 1e-12):
                np.testing.assert_allclose(results[name], expected[name], atol=tolerance)

    resumed = cluster_job.trained(tmp_path / "killed")
    assert len(resumed["history"]) <= 2  # the kill may have cut short the third checkpoint
    assert_ends_alike(resumed)
