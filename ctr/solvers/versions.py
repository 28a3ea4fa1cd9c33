"""Telling whether a stored result came from the solver as it is now."""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from ctr.solvers.catalog import abilities

_DECIDING_PACKAGES = ("model", "solvers")


def version(solver: str) -> str:
    """A text that changes whenever the code of the model or the solvers, or a library that this one rests on, does."""
    from importlib.metadata import version as installed

    return " ".join([_own_digest(), *(f"{name}-{installed(name)}" for name in abilities(solver).libraries)])


def code_digest(files: Iterable[Path]) -> str:
    """It is blind to which file holds a definition, to imports, to comments, to docstrings and to layout."""
    modules = (_WithoutImportsAndDocstrings().visit(ast.parse(file.read_bytes())) for file in files)
    definitions = sorted(ast.unparse(statement) for module in modules for statement in module.body)
    return hashlib.sha256("\n".join(definitions).encode()).hexdigest()[:12]


@cache
def _own_digest() -> str:
    package = Path(__file__).parent.parent
    return code_digest(file for name in _DECIDING_PACKAGES for file in (package / name).rglob("*.py"))


class _WithoutImportsAndDocstrings(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        if is_docstring or is_for_types or isinstance(node, ast.Import | ast.ImportFrom):
            return None
        return self.generic_visit(node)
