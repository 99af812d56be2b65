"""One start in this process, for a profiler or a traceback. The cache is the one that the environment names."""

import argparse
import itertools

import torch

from benchmarks.startup.programs import NO_REPEATS, PROGRAMS, TRIVIAL
from benchmarks.workloads.trials import BY_HAND, NESTED, OURS, PLAIN, TORCH, trial


def main() -> None:
    contenders = {each.name: each for each in (OURS, TORCH, BY_HAND, NESTED, PLAIN)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup.child", description=__doc__)
    parser.add_argument("contender", choices=contenders)
    parser.add_argument("program", choices=[each.name for each in (*PROGRAMS, NO_REPEATS, TRIVIAL)])
    parser.add_argument("size", type=int, help="layers or leaves")
    parser.add_argument("width", type=int)
    options = parser.parse_args()
    tasks = {each.name: each.task(options.size, options.width) for each in PROGRAMS}
    tasks |= {each.name: each for each in (NO_REPEATS, TRIVIAL)}
    torch.set_num_threads(1)
    first, *later = itertools.islice(trial(contenders[options.contender], tasks[options.program]), 11)
    print(f"first {first.seconds:.2f} s, later {1000 * min(later):.3f} ms, peak {first.peak_bytes} B")


if __name__ == "__main__":
    main()
