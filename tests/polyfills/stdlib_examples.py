"""Example arguments for the polyfills in `polyfills.stdlib`, for any frontend to run as well.

`EXAMPLES` maps an original to a function that gives a list of fresh argument tuples. A tuple may
end in `Keywords`.
"""

import bisect
import builtins
import collections
import copy
import functools
import heapq
import itertools
import math
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from fractions import Fraction
from itertools import product
from types import SimpleNamespace

from polyfills import Keywords
from tests.polyfills.stdlib_probes import (
    Built,
    Callback,
    Hinted,
    Lookup,
    Number,
    OddDefaultDict,
    OddDeque,
    OddDict,
    OddFrozenSet,
    OddList,
    OddNamespace,
    OddOrderedDict,
    OddSet,
    OddStr,
    OddTuple,
    Padded,
    Safe,
    Spy,
    Stream,
    meddled,
    spies,
)

TEMPLATES = {}
EXAMPLES = {}


def _fresh(templates):
    return [copy.deepcopy(template) for template in templates]


def add(owner, names, *groups):
    """Give the examples to each of the named attributes that this Python has."""
    templates = [template for group in groups for template in group]
    for name in names.split():
        if (original := vars(owner).get(name)) is not None:
            TEMPLATES.setdefault(original, []).extend(templates)
            EXAMPLES[original] = functools.partial(_fresh, TEMPLATES[original])


def each(*values):
    return [(value,) for value in values]


def twice(value):
    return [(value, value)]


def containing_itself(container, insert):
    insert(container, container)
    return container


ORDERINGS = "__eq__ __ne__ __lt__ __le__ __gt__ __ge__"
ALGEBRA = "__and__ __rand__ __or__ __ror__ __sub__ __rsub__ __xor__ __rxor__"
NAN = float("nan")
IS_SMALL = Callback(lambda n: KeyError if n == 2 else n < 3)
STOPS = Callback(lambda *args: StopIteration)
PARITY = Callback(lambda n: Spy(n % 2))
MINUS = Callback(operator.sub)
SOURCES = [[], [1, 3, 0, 4, 4], Stream(1, 2, 5, 0), Stream(1, KeyError, 3, StopIteration, 4, 6), 7]
OBJECTS = [spies(0, 2, 0), spies(1, 0, 3), Stream(*spies(3, 1.0, 1, 3.0)), [1, "a"]]

add(builtins, "all any sum min max sorted", each(*SOURCES, *OBJECTS))
add(builtins, "min max sorted", product(SOURCES, [Keywords(key=PARITY), Keywords(key=STOPS)]))
add(builtins, "min max", [(), (2, 1, 2.0), ([], Keywords(default=1)), (1, 2, Keywords(default=1))])
add(builtins, "sum", product([[], [[1]], [0.1] * 10], ["", b"", bytearray(), [], 0.5, -0.0, True]))
add(builtins, "sum", each(*([1.0, 1e100, x, -1e100] for x in (1.0, 1, 2**70, Spy(1), math.inf))))
add(builtins, "sum", [([2**70, -(2**70), 1.0, 1e100, 1.0, -1e100],), ([1.0, 10**400],)])
UNSORTED = [[], [2, 1.0, 1], spies(3, 1, 2, 1.0, 5, 4), [3, 2, 1, "a", 0], [NAN, 2, 1, NAN, 0]]
UNSORTED += [[("b", Spy(1)), ("a", Spy(2))], [(1, Spy(2)), (1.0, Spy(1)), (0, Spy(3))]]
SORT_OPTIONS = [Keywords(), Keywords(reverse=True), Keywords(reverse=None), Keywords(key=MINUS)]
add(builtins, "sorted", product(UNSORTED, SORT_OPTIONS))
add(list, "sort", product([*UNSORTED, OddList([2, 1])], SORT_OPTIONS))
add(list, "sort", [(GROWING := [2, 1], Built(lambda xs: Keywords(key=xs.append), GROWING))])

add(functools, "reduce", product([MINUS, STOPS], SOURCES), product([MINUS], SOURCES, [None, 9]))
add(functools, "reduce", [(MINUS, [1], Keywords(initial=5))])
add(operator, "countOf indexOf", product([*SOURCES, *OBJECTS], [0, Spy(3)]), [([NAN], NAN)])
add(operator, "call", [(MINUS, 3, 1), (dict, Keywords(function=1)), (3,)])
add(operator, "concat", [([1], [2]), ("a", "b"), ((1,), [2]), (1, 2), (deque([1]), deque([2]))])
add(operator, "length_hint", product([[1], 5, *map(Hinted, [3, -1, "a", TypeError, KeyError])], [4]))
add(operator, "length_hint", [(Hinted(NotImplemented),), ([], "a")])
for getter in (operator.itemgetter(1), operator.itemgetter(1, 0), operator.itemgetter((0, 1))):
    add(operator.itemgetter, "__call__", product([getter], ["ab", Lookup({0: 1, 1: 2}), 3]))
for getter in (operator.attrgetter("real"), operator.attrgetter("imag", "real.real")):
    add(operator.attrgetter, "__call__", product([getter], [2j, "a"]))
for caller in (operator.methodcaller("split", ","), operator.methodcaller("split", ",", maxsplit=1)):
    add(operator.methodcaller, "__call__", product([caller], ["a,b,c", 1]))

VECTORS = [[], [0.1, 0.2, 0.3], (1e100, 1, -1e100), Stream(1, True, Fraction(1, 3)), [1, "2", 3], 4]
add(math, "fsum prod", each(*VECTORS, [Number(2)]))
add(math, "prod", [(spies(2, 3), Keywords(start=2))])
add(math, "hypot", [(), (3, Fraction(4)), (Number(1), NAN), ("3",)])
add(math, "dist sumprod", product(VECTORS, [(1.0, 1.0, 1.0), Stream(3, 2), [1, 2, 3], []]))

for base, odd in [(list, OddList), (tuple, OddTuple), (deque, OddDeque)]:
    haystacks = [base(), base(spies(1, 2, 1)), odd([2, 1]), base([NAN])]
    add(base, "__contains__ count index remove", product(haystacks, [Spy(1.0), 5, NAN]))
    add(base, "index", product(haystacks[1:2], [1], [-9, -1, 1, Number(2), None], [-1, 2, 2**70]))
    others = [base(), base(spies(1, 3)), base(spies(1.0, 2, 1)), base(spies(1)), base([NAN]), 1]
    add(base, ORDERINGS, product(haystacks, others), twice(haystacks[1]))
    add(base, "__repr__ __getnewargs__", each(*haystacks))
for container in (meddled([0]), meddled(deque([0]))):
    add(type(container), "__contains__ count index remove", [(container, 1)])
DEQUES = [deque(), deque([1, 2], 3), OddDeque([1], 2)]
add(deque, "extend extendleft __iadd__ __add__", product(DEQUES, SOURCES + DEQUES))
add(deque, "__repr__ copy __copy__ __reduce__", each(*DEQUES))
add(deque, "__repr__", each(containing_itself(deque(), deque.append)))
add(list, "__repr__", each(containing_itself([], list.append)))
add(tuple, "__repr__", each(containing_itself(([],), lambda t, item: t[0].append(item))))

MAPPINGS = [{}, {"b": Spy(2), "a": Spy(1)}, OrderedDict(a=Spy(1.0), b=Spy(2)), OddDict(a=Spy(3))]
MAPPINGS += [OrderedDict(b=2, a=1), OddOrderedDict(c=1), defaultdict(list, c=1), Lookup({"z": 1})]
UPDATES = [*MAPPINGS, 1, [("k", 1), "ab", Stream(1, 2)], [(1, 2), 3], [()], [(1,)], ["abc"]]
UPDATES += [Stream((1, 2), KeyError), [([], 1)], [Stream(1, TypeError)]]
for base, targets in [
    (dict, [{"a": Spy(1), "b": Spy(2)}, OddDict(a=1)]),
    (OrderedDict, [OrderedDict(a=Spy(1), b=Spy(2)), OddOrderedDict(a=1), OrderedDict()]),
    (defaultdict, [defaultdict(list, a=1), OddDefaultDict(None), defaultdict(Callback(set))]),
]:
    add(base, "update __ior__ __or__ __ror__ __eq__ __ne__", product(targets, UPDATES))
    add(base, "__init__ update", product(targets, [Keywords(self=1, source=2, factory=3)]))
    add(base, "__repr__ __reduce__ __copy__", each(*targets))
    add(base, "__repr__", each(containing_itself(base(), lambda d, item: d.setdefault(1, item))))
    add(base, "fromkeys", product([base, type(targets[1])], SOURCES, [0]), [(base, "ab")])
    if base is not dict:
        add(base, "copy", each(*targets))
    if base is defaultdict:
        add(base, "__init__", product(targets, [None, int, 3], [{1: 2}, [1]]))
        add(base, "__missing__", product(targets, ["a", (1, 2)]))
    else:
        add(base, "__init__", product(targets, UPDATES))
add(collections, "_count_elements", product([Counter([1]), OrderedDict(), []], SOURCES))
NAMESPACES = [SimpleNamespace(), SimpleNamespace(a=Spy(1), b=2), OddNamespace(b=2, a=Spy(1.0))]
add(SimpleNamespace, "__init__", product(NAMESPACES, [Keywords(a=3), {"c": 1}, {1: 2}]))
add(SimpleNamespace, "__eq__ __ne__", product(NAMESPACES, [*NAMESPACES, {}]))
add(SimpleNamespace, "__repr__ __reduce__", each(*NAMESPACES))

VIEWED = [{}, {1: 2, 3: 4}, OrderedDict({3.0: 4, 1: 5, 6: 7})]
VIEWS = [Built(operator.methodcaller(name), d) for name in ("keys", "items") for d in VIEWED]
for base, views in [(type({}.keys()), VIEWS[:3]), (type({}.items()), VIEWS[3:])]:
    operands = [*VIEWS, {1.0, 3}, frozenset({(1, 2)}), Stream(3.0, (3, 4), 9), 1]
    add(base, f"{ORDERINGS} {ALGEBRA} isdisjoint", product(views, operands))
    add(base, "isdisjoint", product(views, [Built(Padded, [1])]))
    add(base, "__contains__", product(views, [1, (1, Spy(2)), (1, 3), [1, 2], (1, 2, 3)]))
    add(base, "__repr__", each(*views))
add(type({}.items()), "__xor__", [(Built(dict.items, {1: [], 2: 3}), Built(dict.items, {1: []}))])
add(type({}.values()), "__repr__", each(Built(dict.values, {1: Spy(2)})))

SET_OPERANDS = [set(), {1.0, 2.0}, frozenset([2.0, 3.0, 1.0, 9.0]), OddSet({3.0}), {2.0: 0}, 1]
SET_OPERANDS += [Stream(2.0, 1.0, 2, 3.0, 8), Stream(1.0, KeyError)]
for base, odd in [(set, OddSet), (frozenset, OddFrozenSet)]:
    targets = [base(), base({1, 2, 3}), odd({1, 2})]
    variadic = "union intersection difference update intersection_update difference_update"
    binary = "symmetric_difference symmetric_difference_update isdisjoint issubset issuperset"
    binary += f" {ORDERINGS} {ALGEBRA} __iand__ __ior__ __isub__ __ixor__"
    add(base, f"{variadic} {binary}", product(targets, SET_OPERANDS), twice(targets[1]))
    add(base, variadic, each(*targets), product(targets, [[1, 2], {1, 2}], [Stream(2, 5)]))
    add(base, "__repr__ __reduce__", each(*targets, base({Spy(1)})))

add(str, "join", product(["-", OddStr("+")], ["ab", [], Stream("a", OddStr("b")), ["a", deque()], 1]))
BRACES = ["{} {{}} {!r:>9}", "{0:{1}}{k.value}", "{2[a]!s}{k!a}", "{}{0}", "{0}{}", "{3}", "{z}"]
BRACES += ["{0:{1:{1}}}", "{:{}}{}", "{k:q}", "{k:03}"]
add(str, "format", product(BRACES, [Spy(1)], [4], [{"a": OddStr("x")}], [Keywords(k=Spy("é"))]))
add(str, "format_map", product(BRACES, [Lookup({"k": Spy(1)})]))
PERCENTS = ["%%", "%s!", "%-9r|%a", "%03d", "%x", "%.2f", "%c"]
add(str, "__mod__", product(PERCENTS, [(), 65, 2.5, "é", None, Number(66), (True, Spy("é"))]))
add(str, "__mod__", product(["%(a)s %(b)5.1f", "%s", ""], [Lookup({"a": 1, "b": 2}), {}, (1,)]))
add(str, "__mod__", [("%d %.1f", (Fraction(7, 2), Fraction(1, 3)))])
add(str, "__mod__", [("%%", deque()), ("<%s>", Safe("a")), (Safe("<%s>"), 1)])
add(str, "format", [("<{}>", Safe("a")), (Safe("<{}>"), 1)])

add(itertools, "accumulate chain cycle pairwise permutations product _tee", each(*SOURCES))
add(itertools, "tee groupby zip_longest", each(*SOURCES))
add(itertools, "chain compress product zip_longest", product(SOURCES, SOURCES))
add(itertools, "chain product zip_longest count", [()])
add(itertools, "zip_longest", [("a", Stream(1, 2), "xyz", Keywords(fillvalue=0))])
add(itertools, "product", product([Stream(1, 2)], ["ab"], [Keywords(repeat=n) for n in (-1, 0, 2)]))
add(itertools, "accumulate", product(SOURCES, [None, MINUS, STOPS], [Keywords(initial=9)]))
add(itertools, "groupby", product(SOURCES, [PARITY, IS_SMALL, STOPS]))
add(itertools, "dropwhile takewhile filterfalse", product([IS_SMALL, STOPS, None], SOURCES))
add(itertools, "starmap", product([MINUS], [Stream((1, 2), 3, Stream(5, 1), (1,)), 1]))
add(itertools, "count", product([1, True, 0.5, "a", Fraction(1, 2)], [1, True, 1.0, -2]))
add(itertools, "repeat", [("a",)], product([Spy(1)], [-1, 0, Number(2), None]))
add(itertools, "islice", product(SOURCES, [None, 0, Number(2), -1, -2, "a", 2**70]))
add(itertools, "islice", product(SOURCES[2:4], [None, 3, -1], [None, 2, 4, -2], [None, 3, 0]))
SIZED = "combinations combinations_with_replacement permutations batched tee"
add(itertools, SIZED, product(SOURCES, [-1, 0, 1, 2, 6, "a", Number(3)]))
add(itertools, "batched", product(SOURCES, [2], [Keywords(strict=True)]))
NESTED = [Stream("ab", [], Stream(1, KeyError, 2), 3, "c"), Stream("a", KeyError, "b"), 1]
add(itertools.chain, "from_iterable", product([itertools.chain], NESTED))

HEAPS = [[], spies(1), spies(4, 1, 3, 1.0, 5, 0, 2), [1, "a", 2], meddled([0, 3])]
add(heapq, "heapify heapify_max _heapify_max heappop heappop_max _heappop_max", each(*HEAPS))
PUSHES = "heappush heappush_max heappushpop heappushpop_max heapreplace heapreplace_max"
add(heapq, f"{PUSHES} _heapreplace_max", product(HEAPS, [Spy(0), Spy(9)]))
BISECTIONS = "bisect_left bisect_right insort_left insort_right"
add(bisect, BISECTIONS, product([[], spies(1, 2, 2, 3), (1, 3)], [Spy(2.0)], [0, 3, -1], [None, -1, 9, "a"]))
add(bisect, BISECTIONS, product([[2, 4, 1], OddList([1])], [1], [Keywords(key=PARITY)]))
