"""The configurations in torch's `optim_db`. Importing this changes torch's global state."""

import copy
import functools

import torch
from torch.testing._internal.common_optimizers import optim_db

import tracer
from tests.surveys import comparing
from tests.surveys.internals import compile_strictly
from tests.surveys.outcomes import Outcome

_STEPS = 7  # RAdam changes its rule at the sixth


def cases(options):
    found = {}
    for info in optim_db:
        kernels = {"default": {}}
        if "foreach" in info.supported_impls:
            kernels["foreach"] = {"foreach": True}
        if "cpu" in info.supports_fused_on:
            kernels["fused"] = {"fused": True}
        for kernel, flags in kernels.items():
            for number, each in enumerate(info.optim_inputs_func(device="cpu")):
                name = f"{kernel}.{info.name}.{number}"
                found[name] = functools.partial(_check, info, each.kwargs | flags, options.backend)
    return found


def _check(info, settings, backend):
    plain = _train(info, settings, _step)
    if plain["exception"]:
        return Outcome(is_skipped=True)
    run = _train(info, settings, compile_strictly(_step, backend=backend, fullgraph=True))
    outcome = Outcome(refusal=comparing.refusal_in(run), tried_fullgraph=True)
    if isinstance(run["exception"], tracer.Unsupported):
        run = _train(info, settings, compile_strictly(_step, backend=backend))
    outcome.note(settings, comparing.failures(plain, run, backend))
    return outcome


def _step(optimizer, closure):
    return optimizer.step(closure)


def _train(info, settings, step):
    torch.manual_seed(0)
    shapes = [(3, 4), (3, 4), (2, 5), (1, 4) if info.name == "Muon" else (4,)]  # Muon takes only matrices
    dtype = torch.float64 if info.name == "LBFGS" else torch.float32  # its differences magnify rounding
    parameters = [torch.nn.Parameter(torch.randn(shape, dtype=dtype)) for shape in shapes]
    used = parameters[1:]  # one has no gradient
    targets = [torch.randn_like(each) for each in used]
    run = {"exception": None, "values": [], "parameters": [], "gradients": [], "state": []}

    def find_gradients():
        optimizer.zero_grad()
        loss = sum((each - target).cosh().sum() for each, target in zip(used, targets, strict=True))
        loss.backward()
        for each in used if info.only_supports_sparse_grads else ():
            each.grad = each.grad.to_sparse()
        return loss.detach()

    try:
        optimizer = info.optim_cls(parameters, **copy.deepcopy(settings))
        for number in range(_STEPS):
            if number >= _STEPS // 2:
                optimizer.param_groups[0]["lr"] *= 0.9  # as a scheduler would
            find_gradients()
            run["values"].append(step(optimizer, find_gradients if info.step_requires_closure else None))
            run["parameters"].append([each.detach().clone() for each in parameters])
            run["gradients"].append(copy.deepcopy([each.grad for each in parameters]))
            run["state"].append(copy.deepcopy(optimizer.state_dict()))
    except Exception as error:
        run["exception"] = error
    return run
