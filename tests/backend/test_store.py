"""Kernels on disk serve later processes. Whatever is wrong with a file, or has changed since, is a miss."""

import contextlib
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tracer
from tests.backend.stored_program import check
from tracer.backend import inductor, store


def in_new_process(cache, *steps):
    finished = subprocess.run(
        [sys.executable, "-m", "tests.backend.stored_program", *steps],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(cache)},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.splitlines()


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that has seen the program, and what each of the processes that filled it has printed."""
    cache = tmp_path_factory.mktemp("cache")
    return cache, [in_new_process(cache, *steps) for steps in (["forward"], ["forward", "backward"], ["backward"])]


def test_later_processes_run_stored_kernels_without_importing_inductor(filled):
    assert filled[1] == [["forward compiled"], ["forward stored", "backward compiled"], ["backward stored"]]
