"""Every conformance case, compiled and plain. The judges are processes of their own, because the
case files and the bridge change torch for good, and a clean parent is what makes forking safe.

A sample also runs on `aot_eager`. Set CONFORMANCE_BACKEND to run every case on that backend instead.
"""

import atexit
import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ALL_FILES = sorted(path.stem for path in HERE.glob("cases/*.py"))
PYTREE_FILES = ["optree_api", "torch_pytree_api"]
CHOSEN_BACKEND = os.environ.get("CONFORMANCE_BACKEND")


class Judge:
    """The near end of `judge.py`."""

    def __init__(self, frontend, stems):
        self._process = subprocess.Popen(
            [sys.executable, HERE / "judge.py", frontend, *stems],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": str(HERE.parents[1])},
        )
        self.names = self._answer()

    def _answer(self):
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"the judge exited with status {self._process.wait()}")
        return json.loads(line)

    def check(self, name, gaps, fold=True, backend=None):
        print(json.dumps([name, fold, backend]), file=self._process.stdin, flush=True)
        outcome, detail = self._answer()
        expected = "refused" if name in gaps else "ok"
        if outcome != expected:
            pytest.fail(f"{outcome}, not {expected}: {detail}", pytrace=False)

    def close(self):
        self._process.kill()
        self._process.communicate()


def read_gaps(filename):
    rows = [line.partition("#") for line in (HERE / filename).read_text().splitlines()]
    return {name.strip(): reason.strip() for name, _, reason in rows if name.strip()}


GAPS = read_gaps("gaps.txt")
BRIDGED_GAPS = read_gaps("bridged_gaps.txt")
TRACER = Judge("tracer", ALL_FILES)  # at collection, since only it knows the names
atexit.register(TRACER.close)


def names_in(stems):
    return [name for name in TRACER.names if name.partition(".")[0] in stems]


def is_sampled(name):
    """By a hash, so that a new case does not change which others are."""
    return zlib.crc32(name.encode()) % 8 == 0


@pytest.fixture(scope="session")
def bridged():
    judge = Judge("bridged", PYTREE_FILES)
    yield judge
    judge.close()


@pytest.mark.parametrize("name", TRACER.names)
def test_tracer(name):
    TRACER.check(name, GAPS)


@pytest.mark.parametrize("name", [name for name in TRACER.names if CHOSEN_BACKEND or is_sampled(name)])
def test_on_a_backend(name):
    TRACER.check(name, GAPS, backend=CHOSEN_BACKEND or "aot_eager")


@pytest.mark.parametrize("name", names_in([*PYTREE_FILES, "reported"]))
def test_inlined(name):
    TRACER.check(name, GAPS, fold=False)


@pytest.mark.parametrize("name", names_in(PYTREE_FILES))
def test_bridged(name, bridged):
    bridged.check(name, BRIDGED_GAPS)


def test_every_file_has_cases():
    assert [stem for stem in ALL_FILES if not names_in([stem])] == []


def test_every_gap_names_a_case_and_gives_a_reason():
    gaps = [*GAPS.items(), *BRIDGED_GAPS.items()]
    assert [name for name, reason in gaps if name not in TRACER.names or not reason] == []
