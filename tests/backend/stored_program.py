"""A program for new processes that share a cache. Each prints what it has had to import or compile."""

import sys

import torch

import tracer


def function(x, weight):
    return (x @ weight).tanh().sum() * torch.ones(3) / 3


def arguments():
    return torch.randn(2, 3), torch.randn(3, 3, requires_grad=True)


def check(has_backward):
    inputs = arguments()
    results = [tracer.compile(function, fullgraph=True)(*inputs), function(*inputs)]
    assert "FusedPiece" in results[0].grad_fn.name()
    torch.testing.assert_close(*results)
    if has_backward:
        torch.testing.assert_close(*[torch.autograd.grad(each.square().sum(), inputs[1]) for each in results])


if __name__ == "__main__":
    for step in sys.argv[1:]:
        check(has_backward=step == "backward")
        print(step, "compiled" if "torch._inductor.compile_fx" in sys.modules else "stored")
