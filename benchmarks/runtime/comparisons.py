"""Which workloads are compared with which rivals, and the target of each ratio."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

from benchmarks.workloads import Workload, data, models, modern, steps
from benchmarks.workloads.trials import PLAIN, TORCH, Task

WHOLE_TORCH = TORCH._replace(name="torch.compile with fullgraph").using(fullgraph=True)
BASELINE = "baseline"
"""polytrace from another checkout, if the command names one."""

Targets = Mapping[str, float | None]
"""By the name of each rival: the least that its cost over ours should be."""


@dataclasses.dataclass(frozen=True)
class Comparison:
    subject: str
    task: Task
    is_large: bool
    time: Targets
    memory: Targets = dataclasses.field(default_factory=dict)
    capture: Targets = dataclasses.field(default_factory=dict)


def _sizes(
    subject: str, name: str, build: Callable[..., Workload], sizes: Sequence[Sequence[int]], **targets: Targets
) -> list[Comparison]:
    tasks = [Task(f"{name}/{'x'.join(map(str, size))}", functools.partial(build, *size)) for size in sizes]
    return [Comparison(subject, task, index > 0, **targets) for index, task in enumerate(tasks)]


def _training() -> list[Comparison]:
    sizes, subject = [(4, 64), (4, 512)], "forward and backward"
    compilers = {TORCH.name: None, BASELINE: 0.97}
    others = {TORCH.name: None, PLAIN.name: None}
    unused = functools.partial(models.transformer, "bert", trains=True)
    return [
        *_sizes(
            subject,
            "loss_logits_and_cache",
            models.loss_logits_and_cache,
            sizes,
            time=compilers | {PLAIN.name: None},
            memory=compilers,
        ),
        *_sizes(subject, "unused_output", unused, sizes, time={TORCH.name: None, PLAIN.name: 1}),
        *_sizes(subject, "checkpointed", models.checkpointed, sizes, time=others, memory=others),
    ]


def _data() -> list[Comparison]:
    sizes, rivals = [(32, 64), (4096, 512)], {TORCH.name: 1, WHOLE_TORCH.name: 1, PLAIN.name: 1}
    return [
        *_sizes("shapes from data", "masked_loss", data.masked_loss, sizes, time=rivals),
        *_sizes("shapes from data", "experts", data.experts, sizes, time=rivals),
    ]


def _modern() -> list[Comparison]:
    """Capture is timed at the small size, since a backend that does not fuse also runs the graph."""
    found = []
    layered = (modern.flex_llama, modern.tensor_parallel, modern.int8_weights, modern.jagged)
    for build, sizes in (
        (modern.flex_attention, [(256,), (4096,)]),
        *((build, [(4, 64), (4, 1024)]) for build in (*layered, modern.functional_collectives)),
    ):
        subject = "flex attention, subclasses and collectives"
        small, large = _sizes(subject, build.__name__, build, sizes, time={TORCH.name: 1, PLAIN.name: None})
        found += [dataclasses.replace(small, capture={TORCH.name: 5}), large]
    return found


def _steps() -> list[Comparison]:
    found = []
    for build, sizes in ((steps.mlp, [(3, 64), (4, 2048)]), (steps.transformer, [(2, 32), (4, 512)])):
        targets = {"time": {TORCH.name: 1, PLAIN.name: None}, "memory": {PLAIN.name: 1}}
        small, wide = _sizes("whole training steps", f"{build.__name__}_step", build, sizes, **targets)
        found += [dataclasses.replace(small, time={**small.time, TORCH.name: 2}, memory={PLAIN.name: None}), wide]
    return found


def _fallbacks() -> list[Comparison]:
    subject = "ready to fall back"
    return [
        *_sizes(subject, "table_update", data.table_update, [(1,), (256,)], time={PLAIN.name: None}),
        *_sizes(subject, "loop_after_give_up", data.loop_after_give_up, [(300_000,)], time={PLAIN.name: 0.67}),
    ]


COMPARISONS = (*_training(), *_data(), *_modern(), *_steps(), *_fallbacks())
