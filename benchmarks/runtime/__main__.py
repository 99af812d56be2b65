"""Time later calls on Inductor beside torch.compile and plain Python, and print the ratios against their targets."""

from pathlib import Path

import torch

from benchmarks import pages
from benchmarks.commands import Command
from benchmarks.runtime import suite
from benchmarks.workloads import races


def main() -> None:
    command = Command("benchmarks.runtime", __doc__)
    command.add_argument(
        "--device", choices=("cpu", "cuda"), default="cpu", help='with cuda, each row also has mode="reduce-overhead"'
    )
    command.add_argument("--baseline", metavar="DIR", type=Path, help="also race training with the tracer in DIR")
    options = command.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        command.error("torch finds no CUDA device")
    if options.baseline and not (options.baseline / "tracer").is_dir():
        command.error(f"{options.baseline} has no tracer package")
    rows = command.measure(options, suite.jobs(options.device, options.baseline), races.FULL, races.QUICK)
    notes = [pages.environment("torch", "transformers", "torchao")]
    if options.device == "cuda":
        notes.append(f"The device is one {torch.cuda.get_device_name()}.")
    command.conclude(options, rows, f"runtime on {options.device}", *notes)


if __name__ == "__main__":
    main()
