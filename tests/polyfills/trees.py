"""Node types and hypothesis strategies for pytrees of every kind."""

import time
from collections import OrderedDict, defaultdict, deque, namedtuple

import optree
from hypothesis import strategies as st

NAMESPACE = "polytrace-tests"
OTHER_NAMESPACE = "polytrace-tests-other"
GLOBAL_NAMESPACE = getattr(optree.registry, "__GLOBAL_NAMESPACE")

Point = namedtuple("Point", ["x", "y"])


class Vector(Point):
    """A subclass of a namedtuple, which is a namedtuple too."""


class Box:
    """A custom node in `NAMESPACE`, and a leaf elsewhere."""

    def __init__(self, items, tag=None):
        self.items = list(items)
        self.tag = tag

    def __eq__(self, other):
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self):
        return f"{type(self).__name__}({self.items!r}, {self.tag!r})"

    def flatten(self):
        return self.items, self.tag

    @classmethod
    def unflatten(cls, tag, items):
        return cls(items, tag)


class Shelf(Box):
    """A custom node in every namespace, with named path entries."""

    def flatten(self):
        return self.items, self.tag, [f"slot{index}" for index in range(len(self.items))]


class Scripted(Box):
    """A custom node in `NAMESPACE` whose flatten function returns its tag, however malformed."""

    def flatten(self):
        return self.tag


class Logged(Box):
    """A custom node in `NAMESPACE` that notes each flatten and unflatten in its tag, a list."""

    def flatten(self):
        self.tag.append(("flatten", len(self.items)))
        return self.items, self.tag

    @classmethod
    def unflatten(cls, tag, items):
        tag.append(("unflatten", type(items), len(items)))
        return cls(items, tag)


for _cls in (Box, Scripted, Logged):
    optree.register_pytree_node(_cls, _cls.flatten, _cls.unflatten, namespace=NAMESPACE)
optree.register_pytree_node(Box, Box.flatten, Box.unflatten, namespace=OTHER_NAMESPACE)
optree.register_pytree_node(
    Shelf, Shelf.flatten, Shelf.unflatten, path_entry_type=optree.GetItemEntry, namespace=GLOBAL_NAMESPACE
)

# Keys of several types, some equal across types and some with no order.
KEYS = st.sampled_from(["b", "a", "c", 2, 1, True, 1.5, None, (1, "a"), (1, 2), 2j, 1j])
TAGS = st.sampled_from([None, "tag", 1, 1.0, (1, 2)]) | st.lists(st.integers(0, 1), max_size=1)
LEAVES = st.integers(0, 9) | st.sampled_from(["text", 0.5])

none_is_leaf_flags = st.booleans()
namespaces = st.sampled_from(["", NAMESPACE])


def containers(children, *, custom=True):
    """One container of any kind, with its children drawn from a strategy."""
    items = st.lists(children, max_size=3)
    mappings = st.dictionaries(KEYS, children, max_size=4)
    built_in = st.one_of(
        items,
        items.map(tuple),
        mappings,
        mappings.map(OrderedDict),
        mappings.map(frozendict),
        st.builds(defaultdict, st.sampled_from([None, list, int]), mappings),
        st.builds(deque, items, st.sampled_from([None, 3, 5])),
        st.builds(Point, children, children),
        st.builds(Vector, children, children),
        children.map(lambda child: time.struct_time((child, *range(8)))),
    )
    if not custom:
        return built_in
    return built_in | st.builds(Box, items, TAGS) | st.builds(Shelf, items, TAGS)


def trees(leaves=LEAVES, *, custom=True, max_leaves=8):
    """Trees of every kind of node, with `None` among the leaves."""
    return st.recursive(leaves | st.none(), lambda children: containers(children, custom=custom), max_leaves=max_leaves)


_SMALL_TREES = trees(max_leaves=3)


@st.composite
def relatives(draw, tree):
    """A tree that mostly has `tree` as a prefix, but now and then just fails to."""

    def vary(node):
        roll = draw(st.integers(0, 11))
        if optree.tree_is_leaf(node, namespace=NAMESPACE):
            return draw(_SMALL_TREES) if roll > 7 else node
        if roll == 11:
            return draw(_SMALL_TREES)
        if isinstance(node, dict | frozendict):
            items = [(key, vary(value)) for key, value in node.items()]
            if roll == 10:
                return dict([*items[1:], ("extra", 0)])
            if roll > 5:
                return OrderedDict(reversed(items))
            return node | dict(items)
        if type(node) is time.struct_time:
            return node
        children, metadata, _, unflatten = optree.tree_flatten_one_level(node, namespace=NAMESPACE)
        children = [vary(child) for child in children]
        if roll == 10 and node is not None and not isinstance(node, Point):
            children.append(0)
        if roll == 9 and isinstance(node, Point | Box):
            metadata = Vector if isinstance(node, Point) else "another tag"
        return unflatten(metadata, children)

    return vary(tree)


def nested(depth):
    """A leaf inside `depth` lists."""
    tree = 0
    for _ in range(depth):
        tree = [tree]
    return tree
