"""Chooses cases, and runs them where a crash or a hang costs only that case."""

import gc
import hashlib
import multiprocessing
import signal
import traceback
import warnings

from rich.console import Console

from benchmarks.progress import tracked
from tests.fuzz.isolation import Death, isolated_map
from tests.surveys.outcomes import DEATH, INTERNAL_ERROR, Outcome


def chosen(cases, words, count, seed):
    """A sample goes by the hashes of names, so that another version of torch or Python hardly changes it."""
    names = [name for name in cases if not words or any(word in name for word in words)]
    sample = set(sorted(names, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())[:count])
    return {name: cases[name] for name in names if name in sample}


def run(cases, jobs, seconds):
    """The outcome of each case, by name."""
    gc.freeze()  # or each collection in a child would copy all of torch's pages
    results = isolated_map(lambda name: _outcome_of(cases[name]), cases, jobs, seconds)
    outcomes = {}
    for _, (name, result) in zip(tracked(list(cases), Console(stderr=True)), results, strict=True):
        outcomes[name] = outcome_of_death(result) if isinstance(result, Death) else result
    gc.unfreeze()
    return {name: outcomes[name] for name in cases}


def in_a_child(function, seconds):
    """The result of `function()` or a `Death`, from a process that no other run has changed."""
    multiprocessing.current_process().daemon = False  # or a worker could have no children
    signal.alarm(0)  # the child's own alarm takes over
    [(_, result)] = isolated_map(lambda _: function(), [None], seconds_each=seconds)
    return result


def outcome_of_death(death):
    if death.exit_code == -signal.SIGALRM:
        return Outcome({"out of time": "see --seconds"})
    return Outcome({DEATH: f"exit code {death.exit_code}"})


def _outcome_of(case):
    try:
        with warnings.catch_warnings(action="ignore"):
            return case()
    except Exception:
        return Outcome({f"{INTERNAL_ERROR} of the survey": traceback.format_exc(limit=-4)})
