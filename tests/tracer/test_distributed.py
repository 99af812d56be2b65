"""Two processes under torchrun, on gloo over loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.distributed.is_available(), reason="needs distributed")

LOOPBACK = "127.0.0.1"
RANKS = 2


def free_port():
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


def torchrun(module, *args):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
    command += [f"--master-addr={LOOPBACK}", f"--local-addr={LOOPBACK}"]
    command += [f"--master-port={free_port()}", "--module", module, *args]
    interface = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": interface, "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], env=environment) as launcher:
        try:
            assert launcher.wait(timeout=300) == 0
        finally:
            launcher.terminate()  # unlike a kill, this takes the ranks with it


def test_ddp_and_fully_shard_match_eager(tmp_path):
    from tests.tracer.distributed_training import ARRANGEMENTS, STEPS

    torchrun("tests.tracer.distributed_training", tmp_path)
    layers_run = {}
    for name in ARRANGEMENTS:
        for rank in range(RANKS):
            report = torch.load(tmp_path / f"{name}.{rank}")
            torch.testing.assert_close({name: report["compiled"]}, {name: report["plain"]})
            layers_run[name] = report["layers_run_in_graphs"]
    assert layers_run == dict.fromkeys(ARRANGEMENTS, 2 * STEPS)
