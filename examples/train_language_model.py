"""Train a small language model with the whole step in one graph, and compare its losses with plain Python's.

The model learns, character by character, the multiplication tables written out in words.
"""

import argparse
import inspect
import statistics
import time
from collections.abc import Callable

import torch
from rich import progress
from rich.console import Console
from rich.table import Table
from torch import Tensor, nn
from torch.nn import functional

import tracer

STEPS, BATCH, CONTEXT = 200, 8, 32
WIDTH, HEADS, LAYERS = 32, 4, 2
TOLERANCE = 0.01
DIGITS = "zero one two three four five six seven eight nine".split()
TEXT = "".join(
    f"{DIGITS[a]} times {DIGITS[b]} is {' '.join(DIGITS[int(digit)] for digit in str(a * b))}.\n"
    for a in range(10)
    for b in range(10)
)
ALPHABET = sorted(set(TEXT))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project_in = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH, bias=False))
        self.project_out = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project_in(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.project_out(mixed.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(ALPHABET), WIDTH)
        self.positions = nn.Parameter(0.1 * torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, len(ALPHABET)))

    def forward(self, characters: Tensor) -> Tensor:
        return self.head(self.blocks(self.embed(characters) + self.positions))


@tracer.compile(fullgraph=True)
def step(model: LanguageModel, optimizer: torch.optim.Optimizer, batch: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss = functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.detach()


def train(name: str, step: Callable[..., Tensor], console: Console) -> list[float]:
    """Each run starts from the same weights, and sees the same batches."""
    torch.manual_seed(0)
    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    windows = torch.tensor([ALPHABET.index(each) for each in TEXT]).unfold(0, CONTEXT + 1, 1)
    batches = windows[torch.randint(len(windows), (STEPS, BATCH))]
    losses, seconds = [], []
    columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.MofNCompleteColumn()
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=console) as bar:
        task = bar.add_task(f"{name:8} starting  ", total=STEPS)
        for batch in batches:
            started = time.perf_counter()
            losses.append(step(model, optimizer, batch).item())
            seconds.append(time.perf_counter() - started)
            bar.update(task, advance=1, description=f"{name:8} loss {losses[-1]:.3f}")
    console.print(f"{'':8} The median step took {1000 * statistics.median(seconds):.1f} ms.")
    return losses


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    console = Console(highlight=False)
    plain = train("plain", inspect.unwrap(step), console)
    compiled = train("compiled", step, console)

    table = Table("Step", "Plain loss", "Compiled loss")
    for index in (0, *range(24, STEPS, 25)):
        table.add_row(str(index + 1), f"{plain[index]:.4f}", f"{compiled[index]:.4f}")
    console.print(table)
    gap = (torch.tensor(compiled) - torch.tensor(plain)).abs().max().item()
    if not gap < TOLERANCE:
        raise SystemExit(f"The losses differ by up to {gap:.2g}.")
    console.print(f"The compiled step follows the plain curve: no loss differs by more than {gap:.1e}.")


if __name__ == "__main__":
    main()
