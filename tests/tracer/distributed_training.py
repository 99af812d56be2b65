"""One rank of a job that runs each scenario, compiled and plain, and saves what it saw."""

import datetime
import functools
import itertools
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import TorchDispatchMode

import tracer
from tests.backend.support import Fusing, blocks, name_of
from tests.tracer.support import outcome, small_model, whole
from tracer.runtime.listening import observing

RANKS = 2
STEPS = 3
BLOCKS = 2


def unchanged(value):
    return value


def mesh():
    return init_device_mesh("cpu", (RANKS,))


def shard(model):
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh())
    return model


def compile_layers(model, compile_):
    for layer in model:
        layer.forward = compile_(layer.forward)
    return model


ARRANGEMENTS = {
    "compile around DDP": lambda model, compile_: compile_(DistributedDataParallel(model)),
    "compile inside DDP": lambda model, compile_: DistributedDataParallel(compile_(model)),
    "compile around fully_shard": lambda model, compile_: compile_(shard(model)),
    "compile inside fully_shard": lambda model, compile_: shard(compile_layers(model, compile_)),
}


def train(model, shape=(5, 4), seed=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    torch.manual_seed(1 + dist.get_rank() if seed is None else seed)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(torch.randn(shape)).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    weights = [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]
    return losses, [weight.detach() for weight in weights]


def compare(arrange):
    layers_run = []

    def backend(graph_module, example_inputs):
        run = torch._dynamo.lookup_backend("aot_eager")(graph_module, example_inputs)
        layers = graph_module.code.count("linear(")

        def counted(*args):
            layers_run.append(layers)
            return run(*args)

        return counted

    compiled = train(arrange(small_model(), lambda each: tracer.compile(each, backend=backend)))
    plain = train(arrange(small_model(), unchanged))
    return {"compiled": compiled, "plain": plain, "layers_run_in_graphs": sum(layers_run)}


# Each block is compiled by itself, as it is for large models.


def split_by_features(model):
    for block in model:
        parallelize_module(block, mesh(), {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return model


def split_by_tokens_too(model):
    for block in model:
        plan = {"up": ColwiseParallel(input_layouts=Shard(1)), "down": RowwiseParallel(output_layouts=Shard(1))}
        parallelize_module(block, mesh(), {"norm": SequenceParallel(), **plan})
    return model


def shard_blocks(model):
    for module in (*model, model):
        fully_shard(module, mesh=mesh())
    return model


def wrap_blocks(model, settings):
    return model if settings is None else nn.Sequential(*[tracer.compile(block, **settings) for block in model])


def compile_blocks_in_place(model, settings):
    for block in model if settings else ():
        tracer.compile_in_place(block, **settings)
    return model


LAYOUTS = {
    "tensor parallel": lambda model, settings: wrap_blocks(split_by_features(model), settings),
    "sequence parallel": lambda model, settings: wrap_blocks(split_by_tokens_too(model), settings),
    "fully_shard on compiled blocks": lambda model, settings: shard_blocks(wrap_blocks(model, settings)),
    "fully_shard on blocks compiled in place": lambda model, settings: shard_blocks(
        compile_blocks_in_place(model, settings)
    ),
}


def train_in_blocks(name):
    layout, shape, seed = LAYOUTS[name], (3, 4, 8), 1 if name == "tensor parallel" else None
    plain = train(layout(blocks(BLOCKS), None), shape, seed)
    model = layout(blocks(BLOCKS), {"backend": "aot_eager", "fullgraph": True})
    with observing() as records:
        compiled = train(model, shape, seed)
    graphs = [each.graph_module.graph for each in records if each.graph_module is not None]
    counts = [sum(name_of(node) == "linear" for node in graph.nodes) for graph in graphs]

    backend = Fusing()
    train(layout(blocks(BLOCKS), {"backend": backend, "fullgraph": True}), shape, seed)
    report = {"linear_layers_in_each_graph": counts, "fused_calls": backend.runs}
    return report | {"compiled": compiled, "plain": plain}


# Collectives


def count_sends(function):
    group = dist.group.WORLD
    before = group._get_sequence_number_for_group()
    return function(), group._get_sequence_number_for_group() - before


def exchange(x, weight):
    """The ranks take different branches and use the results in different orders, so that only the order pairs them."""
    group, is_first = dist.group.WORLD, dist.get_rank() == 0
    first = functional.all_reduce((x * 2 + 1).sin(), "sum", group)
    total = x.cos() * 3
    before = total + 1
    dist.all_reduce(total)
    second = functional.all_reduce(x.exp() + 5, "sum", group)
    needed_on_one_rank = functional.all_reduce(x * 7, "sum", group)
    third = functional.all_reduce(x.tanh() - 2, "sum", group)
    dist.broadcast(x, src=1)
    gathered = [torch.empty_like(x) for _ in range(RANKS)]
    dist.all_gather(gathered, before)
    if is_first:
        return (third * weight).sin(), (second * weight).cos(), first + needed_on_one_rank, total * 2, gathered
    return first * 2, second + 1, (third * weight).exp(), total - x, gathered


def keep_order(backend):
    def run(function):
        inputs = [torch.arange(4.0) / 4 + dist.get_rank() + step for step in range(2)]
        return [function(x, torch.ones(4, requires_grad=True)) for x in inputs], inputs

    report = {}
    for name, function in {"plain": exchange, "compiled": whole(exchange, backend)}.items():
        report[name], report[f"{name}_sends"] = count_sends(functools.partial(run, function))
    return report


def summed_in_place(x):
    dist.all_reduce(x)
    return x


def check(collective, x, index):
    total = collective(x) * 2 + 1
    if index >= len(x):
        raise ValueError("out of range")
    return total


def early_check(collective, x, index):
    """The rank that fails must still send, in its handler."""
    try:
        if index >= len(x):
            raise ValueError("out of range")
    except ValueError:
        return collective(x * 0) - 1
    return collective(x) * 2 + 1


def take(collective, x, index):
    return (collective(x) * 2 + 1).index_select(0, index)


def take_or_give_up(collective, x, index):
    total = collective(x) * 2 + 1
    try:
        return total.index_select(0, index)
    except IndexError:
        return -total


FAILURES = {"check": check, "early check": early_check, "index": take, "caught index": take_or_give_up}
COLLECTIVES = {"in place": summed_in_place, "functional": lambda x: functional.all_reduce(x, "sum", dist.group.WORLD)}


def fail_on_one_rank(failure, collective, backend):
    def run(function):
        seen = []
        for is_bad in (True, False, True, False):
            x, index = torch.ones(3) + dist.get_rank(), torch.tensor([9 if is_bad and dist.get_rank() else 1])
            result = count_sends(functools.partial(outcome, function, collective, x, index))
            seen.append(repr((result, x)))
        return seen

    with observing() as records:
        report = {"plain": run(failure), "compiled": run(tracer.compile(failure, backend=backend))}
    return report | {"captured": "".join(each.graph_module.code for each in records if each.graph_module is not None)}


# Buckets


class Products(TorchDispatchMode):
    def __init__(self, events):
        super().__init__()
        self.events = events

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.mm.default:
            self.events.append("mm")
        return op(*args, **kwargs or {})


def overlap(is_around):
    """The layers all differ, so that nothing but the buckets cuts the graph."""
    events, report = [], {}

    def note_bucket(group, bucket):
        events.append("bucket")
        return allreduce_hook(group, bucket)

    for name, jit in {"plain": unchanged, "compiled": functools.partial(tracer.compile, backend="aot_eager")}.items():
        torch.manual_seed(0)
        model = nn.Sequential(*[nn.Sequential(nn.Linear(64 + n, 65 + n), nn.Tanh()) for n in range(12)])
        parallel = DistributedDataParallel(model if is_around else jit(model), bucket_cap_mb=0.03)
        parallel.register_comm_hook(None, note_bucket)
        run = jit(parallel) if is_around else parallel
        report[name] = train(run, (5, 64))
        loss = run(torch.ones(5, 64)).sum()
        events.clear()
        with Products(events):
            loss.backward()
    return report | {"events": events}


def scenarios():
    for name, arrange in ARRANGEMENTS.items():
        yield name, compare, arrange
    for name in LAYOUTS:
        yield name, train_in_blocks, name
    yield "buckets with compile around DDP", overlap, True
    yield "buckets with compile inside DDP", overlap, False
    for backend in ("eager", "aot_eager"):
        yield f"order on {backend}", keep_order, backend
        for failure, kind in itertools.product(FAILURES, COLLECTIVES):
            yield f"{failure} with {kind} on {backend}", fail_on_one_rank, FAILURES[failure], COLLECTIVES[kind], backend


def main(directory, rank):
    """Each scenario has a new group, so that ranks that fall out of step in one do not spoil the next."""
    for number, (name, scenario, *args) in enumerate(scenarios()):
        store = dist.FileStore(str(directory / f"store{number}"), RANKS)
        dist.init_process_group(
            "gloo", store=store, rank=rank, world_size=RANKS, timeout=datetime.timedelta(seconds=15)
        )
        try:
            report = scenario(*args)
        except Exception:
            report = traceback.format_exc()
        torch.save(report, directory / f"{name}.{rank}")
        dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
