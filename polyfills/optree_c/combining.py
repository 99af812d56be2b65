"""Makes a spec out of others: composing, broadcasting and transforming.

None of these may fold. Joining two namespaces reads the registry, and `transform` calls back.
"""

from collections.abc import Callable, Iterable

from optree import PyTreeSpec

from polyfills.optree_c.comparing import are_compatible_namespaces
from polyfills.optree_c.containers import has_exactly, key_mismatch
from polyfills.optree_c.conversions import check_callback, differ
from polyfills.optree_c.inspecting import MAX_SPEC_DEPTH
from polyfills.optree_c.kinds import CUSTOM, DICT_KINDS, LEAF, NAMEDTUPLE, STRUCTSEQUENCE
from polyfills.optree_c.layout import State, build_spec, child_positions, complete_state_of, one_level_of, subtree_at
from polyfills.optree_c.node import ARITY, CUSTOM_TYPE, KIND, METADATA, NUM_LEAVES, Node, keys_of
from polyfills.optree_c.node_types import check_namespace_change, type_name_of
from polyfills.registry import substitute_in_graph

Transform = Callable[[PyTreeSpec], PyTreeSpec]

_FAMILIES = {NAMEDTUPLE: "namedtuple", STRUCTSEQUENCE: "PyStructSequence", CUSTOM: "Custom type"}
_TRANSFORM_SHOULD_RETURN = "Expected the PyTreeSpec transform function returns"


@substitute_in_graph(PyTreeSpec.compose)
def compose(self: PyTreeSpec, inner: PyTreeSpec, /) -> PyTreeSpec:
    outer_nodes, inner_nodes, none_is_leaf, namespace = _read_pair(self, inner)
    leaves_per_leaf, extra_nodes_per_leaf = inner_nodes[-1][NUM_LEAVES], len(inner_nodes) - 1
    nodes: list[Node] = []
    for node in outer_nodes:
        if node[KIND] == LEAF:
            nodes.extend(inner_nodes)
        else:
            kind, arity, metadata, entries, cls, num_leaves, num_nodes, keys = node
            num_nodes += num_leaves * extra_nodes_per_leaf
            num_leaves *= leaves_per_leaf
            nodes.append((kind, arity, metadata, entries, cls, num_leaves, num_nodes, keys))
    return build_spec((tuple(nodes), none_is_leaf, namespace))


@substitute_in_graph(PyTreeSpec.broadcast_to_common_suffix)
def broadcast_to_common_suffix(self: PyTreeSpec, other: PyTreeSpec, /) -> PyTreeSpec:
    lefts, rights, none_is_leaf, namespace = _read_pair(self, other)
    backwards: list[Node] = []
    pending = [(len(lefts) - 1, len(rights) - 1, 0)]
    while pending:
        left_at, right_at, depth = pending.pop()
        if depth > MAX_SPEC_DEPTH:
            raise RecursionError("Maximum recursion depth exceeded during broadcasting the treespecs.")
        left, right = lefts[left_at], rights[right_at]
        if left[KIND] == LEAF:
            backwards.extend(subtree_at(rights, right_at)[::-1])
        elif right[KIND] == LEAF:
            backwards.extend(subtree_at(lefts, left_at)[::-1])
        else:
            counterparts = child_positions(rights, right_at)
            if left[KIND] in DICT_KINDS and right[KIND] in DICT_KINDS:
                counterparts = _in_key_order(keys_of(left), keys_of(right), counterparts)
            else:
                _check_same_node(left, right)
            backwards.append(left)
            for pair in zip(child_positions(lefts, left_at), counterparts, strict=True):
                pending.append((*pair, depth + 1))
    return build_spec((_recounted(backwards[::-1]), none_is_leaf, namespace))


@substitute_in_graph(PyTreeSpec.transform)
def transform(self: PyTreeSpec, /, f_node: Transform | None = None, f_leaf: Transform | None = None) -> PyTreeSpec:
    old_nodes, none_is_leaf, old_namespace = complete_state_of(self)
    check_callback(f_node)
    check_callback(f_leaf)
    namespace = old_namespace
    # The nodes that replace each old one, with the namespace that they came from.
    pieces: list[tuple[tuple[Node, ...], str]] = []
    for node in old_nodes:
        function = f_leaf if node[KIND] == LEAF else f_node
        if function is None:
            pieces.append(((node,), old_namespace))
        else:
            state = (one_level_of(node), none_is_leaf, old_namespace)
            piece, piece_namespace = _transform_node(function, state, namespace)
            pieces.append((piece, piece_namespace))
            namespace = namespace or piece_namespace
    nodes: list[Node] = []
    for piece, piece_namespace in pieces:
        check_namespace_change(piece, piece_namespace, namespace, "transformed")
        nodes.extend(piece)
    return build_spec((_recounted(nodes), none_is_leaf, namespace))


def _read_pair(left: PyTreeSpec, right: PyTreeSpec) -> tuple[tuple[Node, ...], tuple[Node, ...], bool, str]:
    """Return the nodes of two specs, and the `none_is_leaf` and namespace that they can share."""
    lefts, none_is_leaf, left_namespace = complete_state_of(left)
    rights, right_none_is_leaf, right_namespace = complete_state_of(right)
    if none_is_leaf != right_none_is_leaf:
        raise ValueError("PyTreeSpecs must have the same none_is_leaf value.")
    if not are_compatible_namespaces(left_namespace, right_namespace):
        raise ValueError(f"PyTreeSpecs must have the same namespace, got {left_namespace!r} vs. {right_namespace!r}.")
    namespace = left_namespace or right_namespace
    check_namespace_change(lefts, left_namespace, namespace, "merged")
    check_namespace_change(rights, right_namespace, namespace, "merged")
    return lefts, rights, none_is_leaf, namespace


def _in_key_order(keys: list[object], other_keys: list[object], positions: list[int]) -> list[int]:
    position_of = dict(zip(other_keys, positions, strict=True))
    if not has_exactly(position_of, keys):
        raise ValueError(f"{key_mismatch(keys, position_of)}.")
    return [position_of[key] for key in keys]


def _check_same_node(left: Node, right: Node) -> None:
    kind = left[KIND]
    if kind != right[KIND]:
        raise ValueError(
            "PyTreeSpecs have incompatible node types; "
            f"expected type: {type_name_of(left)}, got: {type_name_of(right)}."
        )
    if left[CUSTOM_TYPE] is not right[CUSTOM_TYPE]:
        raise _type_mismatch("Custom node", left, right)
    if left[ARITY] != right[ARITY]:
        family = _FAMILIES.get(kind) or type_name_of(left)
        raise ValueError(f"{family} arity mismatch; expected: {left[ARITY]}, got: {right[ARITY]}.")
    if kind in _FAMILIES and differ(left[METADATA], right[METADATA]):
        if kind != CUSTOM:
            raise _type_mismatch(_FAMILIES[kind], left, right)
        raise ValueError(f"Mismatch custom node data; expected: {left[METADATA]!r}, got: {right[METADATA]!r}.")


def _type_mismatch(family: str, left: Node, right: Node) -> ValueError:
    return ValueError(f"{family} type mismatch; expected type: {type_name_of(left)}, got type: {type_name_of(right)}.")


def _transform_node(function: Transform, state: State, namespace: str) -> tuple[tuple[Node, ...], str]:
    """Apply `function` to a one-level spec. Return what replaces its root, and their namespace."""
    given_nodes, none_is_leaf, _ = state
    root = given_nodes[-1]
    given = build_spec(state)
    result = function(given)
    if not isinstance(result, PyTreeSpec):
        raise TypeError(f"{_TRANSFORM_SHOULD_RETURN} a PyTreeSpec, got {result!r} (input: {given!r}).")
    nodes, result_none_is_leaf, result_namespace = complete_state_of(result)
    if result_none_is_leaf != none_is_leaf:
        expected = f"a PyTreeSpec with the same value of `none_is_leaf={none_is_leaf}` as the input"
    elif not are_compatible_namespaces(namespace, result_namespace):
        wanted = f"a PyTreeSpec with namespace {namespace!r}"
        raise ValueError(f"{_TRANSFORM_SHOULD_RETURN} {wanted}, got {result_namespace!r}.")
    elif root[KIND] == LEAF:
        return nodes, result_namespace
    elif nodes[-1][NUM_LEAVES] != root[ARITY]:
        expected = f"a PyTreeSpec with the same number of arity as the input ({root[ARITY]})"
    elif len(nodes) != root[ARITY] + 1:
        expected = "a one-level PyTreeSpec as the input"
    else:
        return nodes[-1:], result_namespace
    raise ValueError(f"{_TRANSFORM_SHOULD_RETURN} {expected}, got {result!r} (input: {given!r}).")


def _recounted(nodes: Iterable[Node]) -> tuple[Node, ...]:
    """Correct the leaf and node counts of a post-order sequence whose subtrees have changed."""
    result: list[Node] = []
    leaves_seen = 0
    starts: list[tuple[int, int]] = []  # both counts, where each subtree without a parent began
    for node in nodes:
        if node[ARITY] == 0:
            starts.append((leaves_seen, len(result)))
            leaves_seen += node[NUM_LEAVES]
            result.append(node)
        else:
            kind, arity, metadata, entries, custom_type, _, _, original_keys = node
            del starts[len(starts) - arity + 1 :]
            leaves_before, nodes_before = starts[-1]
            num_leaves, num_nodes = leaves_seen - leaves_before, len(result) - nodes_before + 1
            result.append((kind, arity, metadata, entries, custom_type, num_leaves, num_nodes, original_keys))
    return tuple(result)
