"""The C functions of `heapq`, for min-heaps and max-heaps alike."""

import heapq
import operator
from typing import Any

from polyfills.registry import untraceable
from polyfills.stdlib._support import AnyFunction, Comparison, reflected, replaces

Heap = list[Any]

# Above this length, C visits the nodes in an order that suits the cache.
_LONGEST_PLAIN_HEAPIFY = 2500


def _require_list(heap: object) -> None:
    if type(heap) is not list:
        untraceable("a heap that is not exactly a list")


def _outranks(heap: Heap, first: int, second: int, precedes: Comparison) -> bool:
    length = len(heap)
    answer = bool(precedes(heap[first], heap[second]))
    if len(heap) != length:
        raise RuntimeError("list changed size during iteration")
    return answer


def _rise(heap: Heap, node: int, top: int, precedes: Comparison) -> None:
    while node > top:
        parent = (node - 1) // 2
        if not _outranks(heap, node, parent, precedes):
            return
        heap[node], heap[parent] = heap[parent], heap[node]
        node = parent


def _sink(heap: Heap, top: int, precedes: Comparison) -> None:
    """Go all the way down and rise again, which takes fewer comparisons than stopping early."""
    node, length = top, len(heap)
    while (child := 2 * node + 1) < length:
        if child + 1 < length and not _outranks(heap, child, child + 1, precedes):
            child += 1
        heap[node], heap[child] = heap[child], heap[node]
        node = child
    _rise(heap, node, top, precedes)


def _operations(precedes: Comparison) -> list[AnyFunction]:
    def heappush(heap: Heap, item: Any, /) -> None:
        _require_list(heap)
        heap.append(item)
        _rise(heap, len(heap) - 1, 0, precedes)

    def heapreplace(heap: Heap, item: Any, /) -> Any:
        _require_list(heap)
        if not heap:
            raise IndexError("index out of range")
        first, heap[0] = heap[0], item
        _sink(heap, 0, precedes)
        return first

    def heappop(heap: Heap, /) -> Any:
        _require_list(heap)
        if not heap:
            raise IndexError("index out of range")
        last = heap.pop()
        return heapreplace(heap, last) if heap else last

    def heappushpop(heap: Heap, item: Any, /) -> Any:
        _require_list(heap)
        return heapreplace(heap, item) if heap and precedes(heap[0], item) else item

    def heapify(heap: Heap, /) -> None:
        _require_list(heap)
        if len(heap) > _LONGEST_PLAIN_HEAPIFY:
            untraceable(f"heapify of {len(heap)} items")
        for node in reversed(range(len(heap) // 2)):
            _sink(heap, node, precedes)

    return [heappush, heapreplace, heappop, heappushpop, heapify]


for _operation in _operations(operator.lt):
    replaces(getattr(heapq, _operation.__name__))(_operation)
for _operation in _operations(reflected(operator.lt)):
    replaces(getattr(heapq, f"{_operation.__name__}_max"))(_operation)
