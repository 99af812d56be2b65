"""CPython's own tests, each compiled with breaks allowed. One that passes plain must pass compiled."""

import builtins
import contextlib
import doctest
import functools
import importlib
import importlib.util
import os
import random
import sys
import tempfile
import unittest
import unittest.mock
import warnings

import tracer
from tests.fuzz.isolation import Death
from tests.surveys import running
from tests.surveys.doctests import run_examples_as_functions
from tests.surveys.internals import compile_strictly
from tests.surveys.outcomes import FAULTS, Outcome, describe_fault

_LANGUAGE = """
    augassign baseexception binop call class compare contains decorators descr descrtut dictcomps dynamic
    except_star exception_group exception_variations exceptions extcall fstring funcattrs generator_stop
    generators genericclass genexps global grammar index isinstance iter iterlen keywordonlyarg listcomps metaclass
    named_expressions opcache opcodes patma positional_only_arg property raise richcmp scope setcomps subclassinit
    super type_aliases type_annotations type_params typechecks unary unpack unpack_ex with yield_from
""".split()
_LIBRARY = """
    abc bisect bool builtin collections complex context contextlib copy dataclasses defaultdict deque dict dictviews
    enum enumerate float format functools hash heapq int itertools list long math operator ordered_dict pow range
    set slice sort str structseq tuple types userdict userlist
""".split()


def is_installed():
    """Some distributions keep only the package's helpers. `CPYTHON_TESTS` can name the `Lib/test` of another."""
    if borrowed := os.environ.get("CPYTHON_TESTS"):
        importlib.import_module("test").__path__ = [borrowed]
    return bool(importlib.util.find_spec("test.test_grammar"))


def cases(options):
    if not is_installed():
        return {}
    tracer.config.max_steps = 100_000  # the rest of a stress test tells nothing new
    support = importlib.import_module("test.support")
    support.use_resources, support.verbose = [], False  # no network, and none of the tests that take minutes
    found = {}
    for name in (f"test.test_{topic}" for topic in _LANGUAGE + _LIBRARY):
        try:
            # Tests from before 3.14 expect a module to have this name.
            with (
                warnings.catch_warnings(action="ignore"),
                unittest.mock.patch("builtins.__annotations__", {}, create=True),
            ):
                suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(name))
        except Exception as error:  # those of another version may not fit
            print(f"{name} is left out: {error!r}", file=sys.stderr)
            continue
        for test in _tests_in(suite):
            module, own_name = name.removeprefix("test."), test.id().removeprefix(name)
            found[f"{module}.{own_name.lstrip('.') or '__doc__'}"] = functools.partial(check, test, options.seconds)
    return found


def _tests_in(suite):
    for each in suite:
        yield from _tests_in(each) if isinstance(each, unittest.TestSuite) else [each]


def check(test, seconds):
    compile_eagerly = functools.partial(compile_strictly, backend="eager")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        failures = running.in_a_child(lambda: _failures_of(test, compile_eagerly), seconds)
        if failures and running.in_a_child(lambda: _failures_of(test, lambda function: function), seconds):
            return Outcome(is_skipped=True)
    return running.outcome_of_death(failures) if isinstance(failures, Death) else Outcome(failures)


def _failures_of(test, wrap):
    """It leaves the process unfit for another test."""
    silence = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(silence, stream)
    random.seed(0)
    faults = {}
    if isinstance(test, doctest.DocTestCase):
        run_examples_as_functions(lambda example: _noting_faults(wrap(example), faults))
    else:
        setattr(test, test._testMethodName, _noting_faults(wrap(getattr(test, test._testMethodName)), faults))
    limit, names = sys.getrecursionlimit(), vars(builtins).copy()
    try:
        result = unittest.TestSuite([test]).run(unittest.TestResult())
    except Exception as error:  # a test that is cut short can leave `unittest` itself unable to run
        vars(builtins).update(names)
        sys.setrecursionlimit(limit)
        return {"test fails": repr(error)}
    problems = result.errors + result.failures + result.skipped + result.expectedFailures
    if faults or not problems:
        return faults
    lines = [line[:200] for line in problems[0][1].splitlines() if line.strip(" ^~")]
    return {"test fails": "\n".join(lines[-12:])}


def _noting_faults(function, faults):
    """`unittest` keeps only the text of an error, and `doctest` takes any for a difference."""

    @functools.wraps(function)
    def call():
        try:
            return function()
        except FAULTS as error:
            faults.update([describe_fault(error)])
            raise

    return call
