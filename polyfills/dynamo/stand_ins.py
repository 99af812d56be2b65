"""An instance of a stand-in class, which traced code takes for one of the original class."""

from collections.abc import Callable
from typing import Any, NoReturn

from polyfills.dynamo.values import HOOKS, Variable, refuse


class StandInVariable(Variable):
    _nonvar_fields = {"original", *Variable._nonvar_fields}  # noqa: RUF012 - Dynamo's convention

    def __init__(self, instance: Variable, original: type, **options: Any) -> None:
        super().__init__(**options)
        self.instance = instance
        self.original = original

    def python_type(self) -> type:
        return self.original

    def reconstruct(self, codegen: object) -> NoReturn:
        refuse(f"a {self.original.__name__} that a polyfill made cannot leave the graph")


def _forward(hook: str) -> Callable[..., Any]:
    def forward(self: StandInVariable, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self.instance, hook)(*args, **kwargs)
        return self if result is self.instance else result

    return forward


for _hook in HOOKS:
    setattr(StandInVariable, _hook, _forward(_hook))
