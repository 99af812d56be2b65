"""One rank of a job that trains a sharded or replicated model, compiled and plain."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

import tracer
from tests.tracer.support import small_model

STEPS = 3


def shard(model):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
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


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    torch.manual_seed(1 + dist.get_rank())
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(torch.randn(5, 4)).square().mean()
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
    plain = train(arrange(small_model(), lambda each: each))
    return {"compiled": compiled, "plain": plain, "layers_run_in_graphs": sum(layers_run)}


def main(directory):
    dist.init_process_group("gloo")
    for name, arrange in ARRANGEMENTS.items():
        torch.save(compare(arrange), Path(directory, f"{name}.{dist.get_rank()}"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
