"""The manual's cluster script, as two real processes of two devices each, on loopback."""

import contextlib
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxbound as jb
from tests.entropy import brute_force as brute

SCRIPT = Path(__file__).parents[2] / "docs" / "cluster.py"


@pytest.mark.slow
def test_two_processes_agree_with_one(tmp_path):
    x = np.random.default_rng(0).random((401, 24), np.float32)
    np.save(tmp_path / "x.npy", x)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        coordinator = f"127.0.0.1:{unused.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    with contextlib.ExitStack() as running:
        processes = []
        for rank in "01":
            command = [sys.executable, SCRIPT, tmp_path / "x.npy", coordinator, "2", rank]
            process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
            processes.append(running.enter_context(process))
            running.callback(process.kill)
        outputs = [process.communicate(timeout=600)[0] for process in processes]

    entropy = -brute.log_density(x, x, brute.silverman(x), leave_one_out=True).mean()
    floor = float(jb.mse_floor(jb.survey(x), 1, 1.0, code="sigmoid").value)
    for output, loaded in zip(outputs, (202, 199), strict=True):
        printed = re.search(r"loaded (\S+) rows; entropy (\S+); floor (\S+)", output)
        assert list(map(float, printed.groups())) == pytest.approx(
            [loaded, entropy, floor], rel=1e-4
        )
