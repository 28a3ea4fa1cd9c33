"""Recursion to any depth: a generator yields the generators that it would call, and is sent their results."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, TypeAlias, TypeVar

Result = TypeVar("Result")
Nested: TypeAlias = Generator[Any, Any, Result]


def finish(outermost: Nested[Result]) -> Result:
    running: list[Nested[Any]] = [outermost]
    result: Any = None
    while running:
        try:
            running.append(running[-1].send(result))
            result = None
        except StopIteration as stop:
            running.pop()
            result = stop.value
    return result
