"""Two processes on gloo over loopback. They run every scenario once, and each test reads the reports of one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

if not torch.distributed.is_available():
    pytest.skip("needs distributed", allow_module_level=True)

from tests.tracer.distributed_training import ARRANGEMENTS, BLOCKS, LAYOUTS, RANKS, STEPS


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """Gives what a scenario returned on each rank."""
    directory = tmp_path_factory.mktemp("ranks")
    interface = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": interface, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "tests.tracer.distributed_training", directory]
    ranks = [subprocess.Popen([*command, str(n)], cwd=Path(__file__).parents[2], env=environment) for n in range(RANKS)]
    try:
        for rank in ranks:
            rank.wait(timeout=300)
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()

    def read(scenario):
        found = [torch.load(directory / f"{scenario}.{rank}") for rank in range(RANKS)]
        if errors := [each for each in found if isinstance(each, str)]:
            pytest.fail("\n".join(errors), pytrace=False)
        return found

    return read


def test_ddp_and_fully_shard_match_plain_python(reports):
    for name in ARRANGEMENTS:
        for report in reports(name):
            torch.testing.assert_close({name: report["compiled"]}, {name: report["plain"]})
            assert (name, report["layers_run_in_graphs"]) == (name, 2 * STEPS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_parallel_model_trains_with_one_graph_for_each_block(layout, reports):
    for report in reports(layout):
        torch.testing.assert_close(report["compiled"], report["plain"])
        assert report["linear_layers_in_each_graph"] == [2] * BLOCKS
        assert report["fused_calls"] == BLOCKS * STEPS


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_collectives_keep_their_order(backend, reports):
    for report in reports(f"order on {backend}"):
        torch.testing.assert_close(report["compiled"], report["plain"])
        assert report["compiled_sends"] == report["plain_sends"] > 0


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("collective", ["in place", "functional"])
@pytest.mark.parametrize("failure", ["check", "index", "caught index", "early check"])
def test_a_failure_on_one_rank_sends_nothing_twice(failure, collective, backend, reports):
    for report in reports(f"{failure} with {collective} on {backend}"):
        assert report["compiled"] == report["plain"]
        assert ("communicate" if collective == "in place" else "all_reduce") in report["captured"]


@pytest.mark.parametrize("name", ["compile around DDP", "compile inside DDP"])
def test_ddp_gets_its_first_bucket_early_in_the_backward_pass(name, reports):
    for report in reports(f"buckets with {name}"):
        torch.testing.assert_close(report["compiled"], report["plain"])
        events = report["events"]
        assert events.count("bucket") > 2
        assert events[: events.index("bucket")].count("mm") <= events.count("mm") / 3
