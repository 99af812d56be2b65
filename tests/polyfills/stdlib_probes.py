"""Arguments that record what is done to them, for comparing a polyfill with its original.

They all write to `LOG`. A deep copy of an example gets a log of its own, which then counts as part
of the state of its arguments.
"""

import copy
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace

LOG = []


class Probe:
    def __init__(self, value):
        self.value = value
        self.log = LOG

    def note(self, *event):
        self.log.append(repr(event))

    def __repr__(self):
        return f"{type(self).__name__}({self.value!r})"


def unwrapped(value):
    return value.value if isinstance(value, Probe) else value


class Spy(Probe):
    """Compares and adds as its value does. Equal spies are told apart by `1` against `1.0`."""

    def __hash__(self):
        return hash(self.value)

    def __eq__(self, other):
        self.note(self, "==", other)
        return self.value == unwrapped(other)

    def __lt__(self, other):
        self.note(self, "<", other)
        return self.value < unwrapped(other)

    def __gt__(self, other):
        self.note(self, ">", other)
        return self.value > unwrapped(other)

    def __bool__(self):
        self.note("bool", self)
        return bool(self.value)

    def __add__(self, other):
        self.note(self, "+", other)
        return self.value + unwrapped(other)

    def __mul__(self, other):
        self.note(self, "*", other)
        return self.value * unwrapped(other)

    def __format__(self, spec):
        self.note("format", self, spec)
        return format(self.value, spec)

    __radd__ = __add__
    __rmul__ = __mul__


def spies(*values):
    return [Spy(value) for value in values]


class Callback(Probe):
    """Calls a function, and raises what it returns if that is an exception class."""

    def __call__(self, *args, **kwargs):
        self.note("call", args, kwargs)
        result = self.value(*args, **kwargs)
        if isinstance(result, Probe):
            result.log = self.log
        return _raised_or_returned(result)

    def __repr__(self):
        return "Callback"


class Stream(Probe):
    """An iterator that raises the exception classes among its items, and then carries on."""

    def __init__(self, *items):
        super().__init__(list(items))

    def __iter__(self):
        self.note("iter")
        return self

    def __next__(self):
        self.note("next", self)
        return _raised_or_returned(self.value.pop(0) if self.value else StopIteration)


def _raised_or_returned(value):
    if isinstance(value, type) and issubclass(value, Exception):
        raise value
    return value


class Lookup(Probe):
    """The least that counts as a mapping."""

    def keys(self):
        return iter(self.value)

    def __getitem__(self, key):
        self.note("get", key)
        return self.value[key]


class Number(Probe):
    def __index__(self):
        self.note("index", self)
        return self.value


class Hinted(Probe):
    def __length_hint__(self):
        return _raised_or_returned(self.value)


class Meddler(Probe):
    """Empties its container when compared."""

    def __eq__(self, other):
        self.value.clear()
        return False

    __lt__ = __gt__ = __eq__

    def __repr__(self):
        return "Meddler"


def meddled(container):
    container.append(Meddler(container))
    container.append(1)
    return container


class Built:
    """Becomes `function(*args)` when its example is copied, for things that cannot be copied."""

    def __init__(self, function, *args):
        self.function, self.args = function, args

    def __deepcopy__(self, memo):
        return self.function(*copy.deepcopy(self.args, memo))


class Shouting:
    """Overrides that change the answer, which shows whether C honours or bypasses them."""

    def __contains__(self, item):
        return True

    def __getitem__(self, key):
        return ("read", super().__getitem__(key))

    def __setitem__(self, key, value):
        super().__setitem__(key, ("written", value))


class OddList(Shouting, list):
    pass


class OddTuple(Shouting, tuple):
    pass


class OddDeque(Shouting, deque):
    pass


class OddDict(Shouting, dict):
    pass


class OddOrderedDict(Shouting, OrderedDict):
    pass


class OddDefaultDict(Shouting, defaultdict):
    pass


class OddSet(Shouting, set):
    pass


class OddFrozenSet(Shouting, frozenset):
    pass


class Padded(set):
    """Claims members that it does not have."""

    def __len__(self):
        return 9

    def __iter__(self):
        return iter([5])


class OddNamespace(SimpleNamespace):
    pass


class Safe(str):
    """Keeps its class through `str` and `format`, as strings that are marked safe for HTML do."""

    def __str__(self):
        return self


class OddStr(str):
    def __str__(self):
        return "odd"

    def __radd__(self, other):
        return "odd"
