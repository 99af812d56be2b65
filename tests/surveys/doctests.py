"""Makes each example of a doctest the body of a function, which can be compiled."""

import ast
import contextlib
import doctest
import symtable
import sys
import types


def run_examples_as_functions(wrap):
    """From now on, `doctest` runs an example by calling `wrap(function)`."""

    def execute(code, names):
        if code.co_name == "<module>":
            exec(code, names)
        else:
            names["_display"] = sys.displayhook
            wrap(types.FunctionType(code, names))()

    doctest.compile, doctest.exec = _compile_example, execute  # which hide the builtins from it


def _compile_example(source, filename, *settings):
    code = compile(source, filename, *settings)  # an example may be about a SyntaxError
    module = ast.parse("def example(): pass")
    names = sorted(symtable.symtable(source, filename, "exec").get_identifiers())
    body = _Displaying().visit(ast.parse(source)).body
    module.body[0].body += [ast.Global(names), *body] if names else body
    with contextlib.suppress(SyntaxError):  # such as `import *`, which no function may hold
        constants = compile(ast.fix_missing_locations(module), filename, "exec").co_consts
        code = next(each for each in constants if isinstance(each, types.CodeType))
    return code


class _Displaying(ast.NodeTransformer):
    """Shows the value of each expression statement, as the prompt does."""

    def visit(self, node):
        if isinstance(node, ast.Expr):
            return ast.Expr(ast.Call(ast.Name("_display", ast.Load()), [node.value], []))
        is_scope = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))
        return node if is_scope else self.generic_visit(node)
