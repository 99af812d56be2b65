"""Pytree programs. The size is the number of tensors in a tree."""

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import optree
import torch
import torch.utils._cxx_pytree as cxx_pytree
import torch.utils._pytree as python_pytree
from torch import Tensor

from benchmarks.measuring import Function
from benchmarks.programs.catalog import Case, Kind, program
from polyfills import pytree

NAMESPACE = "benchmarks"
SMALL_AND_LARGE = (10, 100)


class Pair(NamedTuple):
    first: Any
    second: Any


class Moments(NamedTuple):
    mean: Any
    variance: Any


@dataclasses.dataclass
class Layer:
    weight: Tensor
    bias: Tensor
    name: str


def _flatten_layer(layer: Layer) -> tuple[Any, str]:
    return [layer.weight, layer.bias], layer.name


def _flatten_layer_with_keys(layer: Layer) -> tuple[list[tuple[Any, Tensor]], str]:
    return [(python_pytree.GetAttrKey(name), getattr(layer, name)) for name in ("weight", "bias")], layer.name


python_pytree.register_pytree_node(
    Layer, _flatten_layer, lambda parts, name: Layer(*parts, name), flatten_with_keys_fn=_flatten_layer_with_keys
)
optree.register_pytree_node(Layer, _flatten_layer, lambda name, parts: Layer(*parts, name), namespace=NAMESPACE)


def parameters(size: int) -> dict[str, Any]:
    return {f"layer{index}": {"weight": torch.randn(4, 4), "bias": torch.randn(4)} for index in range(size // 2)}


def rates_by_layer(size: int) -> dict[str, float]:
    return dict.fromkeys(parameters(size), 0.5)


def layers(size: int) -> list[Layer]:
    return [Layer(torch.randn(4, 4), torch.randn(4), f"layer{index}") for index in range(size // 2)]


def mixed(size: int) -> list[Any]:
    """Six kinds of node, over tensors of 42 shapes and two dtypes.

    There is no defaultdict, which torch.compile turns into a dict: the row would have no ratio.
    """
    nodes: list[Callable[[Tensor, Tensor], Any]] = [
        lambda a, b: {"z": a, "a": [b]},
        lambda a, b: Pair(a, (b,)),
        lambda a, b: collections.OrderedDict(y=a, x=b),
        lambda a, b: collections.deque([a, b]),
        lambda a, b: [(a,), {0: b}],
    ]
    return [
        nodes[i % len(nodes)](torch.randn(2 + i % 7, 2 + i % 5), torch.randn(2 + i % 7).double())
        for i in range(size // 2)
    ]


def slots(size: int) -> dict[str, Any]:
    """An optimizer's state: blocks of namedtuples, over tensors of three ranks and many shapes."""

    def moments(*shape: int) -> Moments:
        return Moments(torch.randn(shape), torch.rand(shape))

    return {
        f"block{i}": Pair(moments(2 + i % 7, 2 + i % 3, *[3] * (i % 2)), [moments(2 + i % 7)]) for i in range(size // 4)
    }


def _over(
    family: str, *makers: Callable[[int], Any], sizes: tuple[int, ...] = SMALL_AND_LARGE
) -> Callable[[Function], Function]:
    """List a function as a program that takes one tree from each maker."""

    def register(function: Function) -> Function:
        program(family, Kind.PYTREE, *sizes)(lambda size: Case(function, [tuple(make(size) for make in makers)]))
        return function

    return register


def _is_layer(node: object) -> bool:
    return isinstance(node, dict) and "weight" in node


def _shared_by_engines(name: str, engine: ModuleType, **namespace: str) -> None:
    @_over(f"{name}.map", parameters, parameters, sizes=(10, 100, 1000))
    def descend(params: Any, grads: Any) -> Any:
        return engine.tree_map(lambda p, g: p - 0.1 * g, params, grads)

    @_over(f"{name}.mixed", mixed)
    def squash(tree: Any) -> Any:
        return engine.tree_map(lambda x: x.tanh() + 1, tree)

    @_over(f"{name}.namedtuples", slots, slots, sizes=(40, 200))
    def average(old: Any, new: Any) -> Any:
        return engine.tree_map(lambda a, b: a.lerp(b, 0.1), old, new)

    @_over(f"{name}.custom_nodes", layers)
    def halve(tree: Any) -> Any:
        return engine.tree_map(lambda x: x * 0.5, tree, **namespace)

    @_over(f"{name}.is_leaf", parameters)
    def fuse(tree: Any) -> Any:
        return engine.tree_map(lambda node: node["weight"] + node["bias"], tree, is_leaf=_is_layer)

    def adam(params: Any, grads: Any, state: Moments) -> Any:
        mean = engine.tree_map(lambda m, g: 0.9 * m + 0.1 * g, state.mean, grads)
        variance = engine.tree_map(lambda v, g: 0.999 * v + 0.001 * g * g, state.variance, grads)
        params = engine.tree_map(lambda p, m, v: p - 1e-3 * m / (v.sqrt() + 1e-8), params, mean, variance)
        return params, Moments(mean, variance)

    def moments(size: int) -> Moments:
        return Moments(parameters(size), engine.tree_map(torch.abs, parameters(size)))

    _over(f"{name}.adam", parameters, parameters, moments, sizes=(10, 40))(adam)


_shared_by_engines("optree", optree, namespace=NAMESPACE)
_shared_by_engines("torch_pytree", python_pytree)


@_over("optree.flatten_unflatten", parameters, sizes=(10, 100, 1000))
def optree_round_trip(tree: Any) -> Any:
    leaves, spec = optree.tree_flatten(tree)
    return optree.tree_unflatten(spec, [leaf * 2 for leaf in leaves])


@_over("torch_pytree.flatten_unflatten", parameters, sizes=(10, 100, 1000))
def torch_round_trip(tree: Any) -> Any:
    leaves, spec = python_pytree.tree_flatten(tree)
    return python_pytree.tree_unflatten([leaf * 2 for leaf in leaves], spec)


@_over("optree.path_lengths", parameters)
def optree_by_depth(tree: Any) -> Any:
    return optree.tree_map_with_path(lambda path, x: x / len(path), tree)


@_over("optree.paths", parameters)
def optree_decay(tree: Any) -> Any:
    return optree.tree_map_with_path(lambda path, x: x * (0.9 if path[-1] == "weight" else 1), tree)


@_over("torch_pytree.paths", parameters)
def torch_decay(tree: Any) -> Any:
    return python_pytree.tree_map_with_path(lambda path, x: x * (0.9 if path[-1].key == "weight" else 1), tree)


@_over("torch_pytree.keystr", parameters)
def torch_decay_by_name(tree: Any) -> Any:
    return python_pytree.tree_map_with_path(
        lambda path, x: x * (1 if "bias" in python_pytree.keystr(path) else 0.9), tree
    )


@_over("optree.accessors", parameters, parameters)
def look_across(tree: Any, other: Any) -> Any:
    return optree.tree_map_with_accessor(lambda accessor, x: x + accessor(other), tree)


@_over("optree.transpose", parameters)
def split(tree: Any) -> Any:
    return optree.tree_transpose_map(lambda x: Pair(x.sin(), x.cos()), tree)


@_over("torch_pytree.broadcast", rates_by_layer, parameters)
def torch_scale(rates: Any, tree: Any) -> Any:
    leaves, spec = python_pytree.tree_flatten(tree)
    factors = python_pytree._broadcast_to_and_flatten(rates, spec)
    return spec.unflatten([x * factor for x, factor in zip(leaves, factors, strict=True)])


@_over("optree.broadcast", rates_by_layer, parameters)
def optree_scale(rates: Any, tree: Any) -> Any:
    return optree.tree_map(operator.mul, tree, optree.tree_broadcast_prefix(rates, tree))


@_over("optree.reduce", parameters)
def optree_norm(tree: Any) -> Any:
    return optree.tree_reduce(operator.add, optree.tree_map(lambda x: x.square().sum(), tree))


@_over("torch_pytree.reduce", parameters)
def torch_norm(tree: Any) -> Any:
    squares = [x.square().sum() for x in python_pytree.tree_leaves(tree)]
    return functools.reduce(operator.add, squares)


@_over("torch_pytree.map_only", lambda size: [parameters(size), "tag", 3])
def cast(tree: Any) -> Any:
    return python_pytree.tree_map_only(Tensor, lambda x: x.double(), tree)


@_over("cxx_pytree.map", parameters, parameters)
def cxx_descend(params: Any, grads: Any) -> Any:
    return cxx_pytree.tree_map(lambda p, g: p - 0.1 * g, params, grads)


@_over("polyfills.pytree", parameters)
def facade_round_trip(tree: Any) -> Any:
    leaves, spec = pytree.flatten(tree)
    return pytree.unflatten(spec, [leaf * 2 for leaf in leaves])
