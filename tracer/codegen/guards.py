"""Prints facts as Python that checks each type before it loads through it.

Values with the same facts, such as the layers of a model, share one loop or one generated function,
so the source grows with the number of distinct things. Checks are `assert` statements, which parse the quickest.
"""

import operator
from collections.abc import Iterable

from tracer.codegen.patterns import Pattern, classify
from tracer.codegen.spelling import Source
from tracer.codegen.watching import add_watches
from tracer.facts.facts import EXISTS, Fact, HasKeys, Lacks, Length, Probe, TypeIs
from tracer.facts.inputs import Facts, Input, Pack, walk
from tracer.facts.terms import Call, Term

_FEW_KEYS = 6
_ITEMS_WORTH_A_LOOP = 4
_LINES_WORTH_A_CALL = 64  # that sharing must save
_HOLE = "\0"  # stands for THIS in text that is used many times. `repr` escapes it, so no user's text can pose as one.


def print_guard(facts: Facts, code: Source) -> tuple[list[str], list[str]]:
    """Functions, and statements that use them to raise unless every fact holds.

    The statements bind all the inputs and packs that `code` has spelled so far.
    """
    texts: dict[Input | Probe, str] = {}
    for check in facts.checks:  # first, to learn what needs a variable
        if isinstance(check, Probe):
            texts[check] = f"assert {code.fact(check, '')}"
        elif isinstance(check.step, Call):
            texts[check] = f"{code.variable(check)} = {code.term(check.step)}"
    gathered = {member for members in code.packs for member in members}

    functions: list[str] = []
    checks, watches = add_watches(facts, code, gathered)
    exits = {each for watch in watches for each in watch.exits}
    printer = _Printer(code, [root for watch in watches for root in watch.roots], exits, functions)
    for watch in watches:
        printer.define(watch.name, watch.roots)

    printer = _Printer(code, [check for check in checks if isinstance(check, Input)], gathered, functions)
    positions = {source: position for position, source in enumerate(filter(gathered.__contains__, printer.inputs))}
    unbound = dict(code.packs)

    def bind(packs: Iterable[tuple[Input, ...]]) -> list[str]:
        pickers = {each: operator.itemgetter(*map(positions.__getitem__, each)) for each in packs if each in unbound}
        return [f"{unbound.pop(members)} = {code.name(pick)}(found)" for members, pick in pickers.items()]

    lines = ["found = []" if gathered else "found = None"]
    for check in checks:
        if isinstance(check, Probe):
            lines += [*bind(arg.members for arg in check.call.args if isinstance(arg, Pack)), texts[check]]
        else:
            lines += [texts[check]] if check in texts else []
            lines += printer.tree(check, code.variable(check))
    return functions, lines + bind([*unbound])


def _function(signature: str, body: list[str]) -> str:
    return "\n    ".join([f"def {signature}:", *body])


class _Printer:
    """The `gathered` inputs need no variables. The code appends each to the list `found`, as it passes."""

    def __init__(self, code: Source, roots: list[Input], gathered: set[Input], functions: list[str]) -> None:
        self._code = code
        self._names = code.variables
        self._gathered = gathered
        self._functions = functions
        self._function_names: dict[Pattern, str] = {}
        self._root_names: dict[Pattern | None, str] = {}
        self._texts: dict[Term | Fact, str] = {}
        self.inputs = walk(roots)
        self._patterns = classify(self.inputs, self._names, gathered)

    def define(self, name: str, roots: list[Input]) -> None:
        """Add a function that checks its argument or some constants, and gives what it gathers."""
        pattern = None if roots[0].is_constant else self._patterns[roots[0]]
        if pattern in self._root_names:
            self._functions.append(f"{name} = {self._root_names[pattern]}")
            return
        self._root_names[pattern] = name
        if pattern is None:
            body = [line for root in roots for line in self.tree(root, self._code.variable(root))]
        else:
            body = self.tree(roots[0], "root", pattern.count)
        self._functions.append(_function(f"{name}(root)", ["found = []", *body, "return found"]))

    def tree(self, root: Input, variable: str, uses: int = 1) -> list[str]:
        """The code for `root`, which also stands for `uses - 1` other inputs."""
        lines: list[str] = []
        patterns = self._patterns
        pending = [(root, variable)] if root in patterns else []
        while pending:
            source, expression = pending.pop()
            pattern, first = patterns[source], expression
            if source is not root:
                if (pattern.count // uses - 1) * (pattern.lines - 2) >= _LINES_WORTH_A_CALL:
                    lines.append(self._call_shared(source, expression))
                    continue
                if not expression.isidentifier() and not self._is_used_once(source):
                    name = self._variable(source)
                    starts_with_type = bool(source.facts) and type(source.facts[0]) is TypeIs
                    first = f"{name} := {expression}" if starts_with_type else name
                    lines += [] if starts_with_type else [f"{name} = {expression}"]
                    expression = name
            below = [(c, self._spell(c.step, expression)) for c in source.children or () if c in patterns]
            items = source.spread.items if source.spread else []
            of_items = set(map(patterns.get, items))
            is_loop = len(items) >= _ITEMS_WORTH_A_LOOP and not below and _can_loop(of_items)
            lines += self._facts(source, first, expression, is_unpacked=any(of_items) and not is_loop)
            if source.spread and any(of_items):
                iterable = self._spell(source.spread.iterable, expression)
                if is_loop:
                    lines += self._loop(items[0], iterable, uses * len(items))
                else:
                    targets = [self._variable(item) if item in patterns else "_" for item in items]
                    lines.append(f"{', '.join(targets)}, = {iterable}")
                    below += [pair for pair in zip(items, targets, strict=True) if pair[1] != "_"]
            pending += reversed(below)
        return lines

    def _variable(self, source: Input) -> str:
        return self._names.get(source) or self._code.new_variable()

    def _spell(self, step: Term, this: str) -> str:
        text = self._texts.get(step)
        if text is None:
            text = self._texts[step] = self._code.term(step, _HOLE)
        return text.replace(_HOLE, this)

    def _loop(self, item: Input, iterable: str, uses: int) -> list[str]:
        if not self._patterns[item].lines:  # so it is only gathered
            return [f"found += {iterable}"]
        variable = self._code.new_variable()
        return [f"for {variable} in {iterable}:", *[f"    {line}" for line in self.tree(item, variable, uses)]]

    def _is_used_once(self, source: Input) -> bool:
        uses = self._patterns[source].lines + (source in self._gathered)
        return uses == 1 and not (source in self._names or source.absent or HasKeys in map(type, source.facts))

    def _facts(self, source: Input, first: str, this: str, is_unpacked: bool) -> list[str]:
        """`first` is how the first line spells it, which may also give it its name."""
        lines: list[str] = []
        for fact in source.facts:
            if fact is EXISTS:
                lines += [] if this.isidentifier() else [this]
            elif type(fact) is HasKeys:
                lines += self._has_keys(fact, this)
            elif not (is_unpacked and type(fact) is Length):  # unpacking checks the length
                text = self._texts.get(fact)
                if text is None:
                    text = self._texts[fact] = f"assert {self._code.fact(fact, _HOLE)}"
                lines.append(text.replace(_HOLE, this if lines else first))
        if source.absent:
            lines.append(f"assert {self._code.fact(Lacks(source.absent), this)}")
        if source in self._gathered:
            lines.append(f"found.append({this})")
        return lines

    def _has_keys(self, fact: HasKeys, this: str) -> list[str]:
        """Keys are mostly the very same objects in every call, which is the quickest to check."""
        code, keys = self._code, fact.keys
        view, are_equal = code.term(fact.view, this), code.fact(fact, this)
        if len(keys) > _FEW_KEYS:
            are_same = f"len({view}) == {len(keys)} and all(map({code.name(operator.is_)}, {view}, {code.name(keys)}))"
            return [f"assert {are_same} or {are_equal}"]
        are_same = " and ".join([f"key{index} is {code.name(key)}" for index, key in enumerate(keys)])
        targets = "".join([f"key{index}, " for index in range(len(keys))])
        return [f"{targets}= {view}", f"assert {are_same} or {are_equal}"]

    def _call_shared(self, source: Input, expression: str) -> str:
        pattern, names = self._patterns[source], self._names
        results = ", ".join([names[each] for each in walk([source]) if each in names]) if pattern.has_variables else ""
        if pattern not in self._function_names:
            function = self._function_names[pattern] = f"check_{self._code.new_variable()}"
            parameter = self._variable(source)
            body = self.tree(source, parameter, pattern.count)
            self._functions.append(_function(f"{function}({parameter}, found)", [*body, f"return {results or None}"]))
        call = f"{self._function_names[pattern]}({expression}, found)"
        return f"{results} = {call}" if results else call


def _can_loop(patterns: set[Pattern | None]) -> bool:
    """Whether items of these patterns all need the same code, and none must be kept in a variable."""
    return len(patterns) == 1 and all(pattern is not None and not pattern.has_variables for pattern in patterns)
