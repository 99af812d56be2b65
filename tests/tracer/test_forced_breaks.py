"""A break at any step gives plain Python's answer. The names come from the fuzzer's world."""

import dataclasses
import functools
import itertools
import textwrap

import pytest

from tests.fuzz import harness
from tests.fuzz.generator import PARAMETERS, Case
from tests.fuzz.isolation import isolated_map

PROGRAMS = {
    "loops": """
        for index, x in enumerate(xs):
            if x == 2:
                continue
            while n < index + 2:
                n += 1
                t = t + n
        else:
            ys.append(n)
        return t
    """,
    "comprehensions": """
        x = 7
        table = {key: [t * x for x in xs[:2] if x != value] for key, value in d.items()}
        return table, {noted(y) for y in ys[:2]}, x
    """,
    "with": """
        with Scope(1, KeyError) as name, torch.no_grad():
            inside = t @ G_weight
            with scaled(o, 5):
                log.append(o.scale)
                d["missing"]
        return inside, t @ G_weight, name
    """,
    "finally": """
        def leave(x):
            try:
                return check(x)
            finally:
                t.add_(x)
                log.append(x)
        for x in xs:
            try:
                ys[0] = leave(x)
            finally:
                d["a"] += 1
    """,
    "handlers": """
        try:
            try:
                check(3)
            except KeyError:
                log.append("wrong handler")
            except Oops as error:
                t = t * error.code
                try:
                    xs[9]
                except IndexError as inner:
                    log.append(inner)
                raise KeyError(n) from error
        except LookupError as outer:
            return t + 1, outer
    """,
    "generators": """
        def outer():
            log.append((yield from accumulate(n)))
            yield t * 2
        running = outer()
        first = next(running), running.send(4), running.throw(Oops(6))
        return first, list(running), sum(t * x for x in xs[:2])
    """,
    "closures": """
        def add(x, scale=m):
            nonlocal t
            t = t + x * scale
            return t
        late = [lambda: x for x in xs[:2]]
        return add(1), add(G_fn(2)), [each() for each in late], add, t
    """,
    "tree_map": """
        def visit(leaf):
            log.append(leaf.shape)
            return leaf * n
        tree = {"b": t, "a": [u, t]}
        return optree.tree_map(visit, tree), pytree.tree_map(visit, (t, u))
    """,
    "module_hooks": """
        return _module(t) + 1
    """,
    "star_calls": """
        def gather(first, *rest, a, c=0, **others):
            return first * a, rest, others
        head, *tail = xs
        return gather(t, *tail, *ys, **d, z=head), total(*iter(xs), **d)
    """,
    "match": """
        for subject in (xs, d, o, s):
            match subject:
                case [first, *rest] if first > 0:
                    t = t + len(rest)
                case {"a": a, **others}:
                    log.append((a, others))
                case Base(1 | 2, items=items):
                    t = t * items[0]
                case _:
                    return t
    """,
    "half_consumed_iterators": """
        numbers, keys = iter(ys), iter(d)
        pairs = zip(map(noted, xs), numbers, G_iter)
        for x, y, z in pairs:
            t = t + x * y + z
            break
        return t, next(numbers), next(keys), next(pairs), list(keys), numbers
    """,
    "data_model": """
        o.double = o.cached + (1 + p)
        o.clamped = (o + p).method(2)
        return t * o.clamped, sorted([o, p])[0], Record(n), f"{n:>{m}}{s!r}"
    """,
}

HOOKED_MODULE = """
_module = torch.nn.Sequential(torch.nn.ReLU())
_module[0].register_forward_pre_hook(lambda _, args: (noted(args[0]) + 1,))
_module[0].register_forward_hook(lambda _, args, output: noted(output * 2))
"""


def case_of(name):
    body = textwrap.indent(textwrap.dedent(PROGRAMS[name]), "    ")
    setup = HOOKED_MODULE if name == "module_hooks" else ""
    return Case(f"{setup}def program({', '.join(PARAMETERS)}):{body}", ("pass", "pass"), "forced")


def break_at_each_step(name, gives_up):
    """The number of steps that were broken at, and the failure at each that has one."""
    failures = {}
    for step in itertools.count(1):
        outcome = harness.run(dataclasses.replace(case_of(name), forced_steps=(step,), gives_up=gives_up))
        if outcome.failure is not None:
            failures[step] = outcome.failure
        if not outcome.counts["programs with a forced break"]:
            return step - 1, failures


@pytest.mark.parametrize("gives_up", [False, True], ids=["captured", "resumed natively"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_break_at_each_step(name, gives_up):
    [(_, result)] = isolated_map(functools.partial(break_at_each_step, gives_up=gives_up), [name], seconds_each=120)
    assert isinstance(result, tuple), f"the process died: {result}"
    steps, failures = result
    assert not failures
    assert steps > 15, "the capture ended before it reached most of the program"
