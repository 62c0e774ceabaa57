"""A problem's file: which of its numbers are sizes, and the same problem at other sizes."""

import ast
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from opbook.verification.sizes import Sizes

_INPUTS = ("get_inputs", "get_init_inputs")
_TABLE = "__sizes__"
_ARITHMETIC = (ast.Constant, ast.BinOp, ast.operator)
#: A number with no name is a size only above this. A smaller one is likely an axis or an option.
_LARGEST_UNNAMED = 16


def _whole_number(node: ast.AST) -> int | None:
    """Return the value of the likes of `2048 * 2`."""
    if isinstance(node, ast.expr) and all(isinstance(n, _ARITHMETIC) for n in ast.walk(node)):
        try:
            value = eval(ast.unparse(node), {})
        except (ArithmeticError, TypeError, ValueError):
            return None
        return value if type(value) is int else None
    return None


class _SizeFinder(ast.NodeTransformer):
    """Replaces each size with a look-up in a table."""

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}

    def _look_up(self, name: str, value: int) -> ast.expr:
        if self.sizes.setdefault(name, value) != value:  # a later statement has the name
            return ast.Constant(value)
        return ast.Subscript(ast.Name(_TABLE, ast.Load()), ast.Constant(name), ast.Load())

    def _named(self, target: ast.expr | str, node: ast.expr) -> ast.expr:
        name = target.id if isinstance(target, ast.Name) else target
        if isinstance(node, ast.Tuple | ast.List):
            parts: list[Any] = [f"{name}[{index}]" for index in range(len(node.elts))]
            if not isinstance(name, str):
                parts = getattr(name, "elts", [])
            if len(parts) == len(node.elts):
                return type(node)(list(map(self._named, parts, node.elts)), ast.Load())
        value = _whole_number(node)
        return self._look_up(name, value) if isinstance(name, str) and value and value > 1 else node

    def statements(self, body: list[ast.stmt], is_top: bool) -> list[ast.stmt]:
        changed: list[ast.stmt] = []
        for node in reversed(body):
            if isinstance(node, ast.Assign) and _whole_number(node.value):  # as in `H = W = 64`
                changed += [
                    ast.copy_location(ast.Assign([name], self._named(name, node.value)), node)
                    for name in reversed(node.targets)
                ]
                continue
            if isinstance(node, ast.Assign):
                node.value = self._named(node.targets[0], node.value)
            elif isinstance(node, ast.AnnAssign) and node.value:
                node.value = self._named(node.target, node.value)
            elif isinstance(node, ast.FunctionDef) and node.name in _INPUTS:
                node.body = self.statements(node.body, False)
            changed.append(node if is_top else self.visit(node))
        return changed[::-1]

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if (value := _whole_number(node)) is None:
            return super().generic_visit(node)
        return self._look_up(str(value), value) if value > _LARGEST_UNNAMED else node


def new_module(name: str, path: Path, names: Mapping[str, Any]) -> dict[str, Any]:
    """Return the globals for a file. Dataclasses and pickle look for its module."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(names, __file__=str(path))
    return vars(module)


class Problem:
    """To make one runs none of the file. That may raise `SyntaxError` or `ValueError`."""

    def __init__(self, path: Path) -> None:
        self._path, finder = path, _SizeFinder()
        tree = ast.parse(text := path.read_bytes(), path)
        if missing := [name for name in ("Model", *_INPUTS) if name.encode() not in text]:
            raise ValueError(f"it defines no {missing[0]}")
        tree.body = finder.statements(tree.body, True)
        self._code = compile(ast.fix_missing_locations(tree), path, "exec")
        #: As the file has them. An unnamed one goes by its value.
        self.sizes = dict(reversed(finder.sizes.items()))

    def at(self, sizes: Sizes) -> dict[str, Any]:
        """Run the file with these sizes, and return its globals."""
        names = new_module("opbook_problem", self._path, {_TABLE: sizes})
        exec(self._code, names)
        return names
