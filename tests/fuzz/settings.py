"""How a program of any family is compiled."""

import contextlib
import dataclasses

_SIMPLER_BACKENDS = {"inductor": "aot_eager", "aot_eager": "eager"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    backend: str = "eager"
    dynamic: bool | None = None
    forced_steps: tuple[int, ...] = ()
    counts_as_large: bool = False
    gives_up: bool = False  # after the last forced break

    def simpler(self):
        """Copies with one thing less, for shrinking."""
        if self.backend in _SIMPLER_BACKENDS:
            yield dataclasses.replace(self, backend=_SIMPLER_BACKENDS[self.backend])
        if self.forced_steps:
            yield dataclasses.replace(self, forced_steps=self.forced_steps[:-1])
        if self.gives_up:
            yield dataclasses.replace(self, gives_up=False)
        if self.dynamic is not None:
            yield dataclasses.replace(self, dynamic=None)
        if self.counts_as_large:
            yield dataclasses.replace(self, counts_as_large=False)

    @contextlib.contextmanager
    def forced(self):
        """Gives a list that receives each forced step when a capture reaches it."""
        from tests.fuzz import forcing  # imports torch, which printing a program does not need

        with contextlib.ExitStack() as stack:
            if self.counts_as_large:
                stack.enter_context(forcing.as_if_large())
            steps = self.forced_steps
            yield stack.enter_context(forcing.forced_breaks(*steps, gives_up=self.gives_up)) if steps else []


def draw_settings(rng, forces_breaks):
    steps = [1 + int(rng.expovariate(1 / mean)) for mean in (30, 20, 20)]
    return {
        "dynamic": rng.choice([None, None, None, False, True]),
        "forced_steps": tuple(steps[: rng.randint(1, 3)]) if forces_breaks else (),
        "counts_as_large": rng.random() < 0.5,
        "gives_up": steps[0] % 3 == 0,
    }
