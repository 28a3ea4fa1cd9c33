"""Unfold and contract constructors into a call tree, in one walk in call order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np

from ctr._base.bulk import paused_gc
from generators.blueprint import Blueprint, Link, draw_up, whole
from generators.constructors import Constructor
from generators.errors import GeneratorError
from generators.values import Number

MAX_CALLS = 2_000_000
MAX_REPEAT = 10**9
"""As in a tree file."""
# Contracted vertices add no call, so they need a limit of their own.
_VERTICES_PER_CALL = 20


@dataclass(slots=True)
class _Call:
    name: str | None
    caller: _Call | None
    depth: int
    tape: list[Number]
    cost: list[Number]
    repeat: int
    checkpoint: Number = 0
    result: Number | None = None
    state: Number | None = None
    id: str = ""


def generate(
    root: Constructor,
    seed: int | np.random.Generator = 0,
    *,
    max_calls: int = MAX_CALLS,
    units: Mapping[str, str] | None = None,
) -> nx.DiGraph:
    """The call tree that `root` unfolds into, as a graph that `ctr.solve` takes as it is.

    Calls are numbered by name in call order (`step1`, `step2`, ...), the unnamed ones as `s1`, `s2`, ...
    `units` are those of a tree file, as in `{"memory": "MiB", "cost": "ms"}`.
    """
    with paused_gc():
        graph = as_graph(list_calls(root, seed, max_calls))
    if units:
        graph.graph["units"] = dict(units)
    return graph


def list_calls(root: Constructor, seed: int | np.random.Generator, max_calls: int = MAX_CALLS) -> list[dict[str, Any]]:
    """The calls as a tree file lists them."""
    if not isinstance(root, Constructor):
        raise GeneratorError(f"the root must be a Constructor, got {type(root).__name__}")
    return _entries(_unfold(draw_up(root, np.random.default_rng(seed)), max_calls))


def as_graph(entries: list[dict[str, Any]]) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.add_nodes_from(entry["id"] for entry in entries)
    graph.add_edges_from((entry["parent"], entry["id"]) for entry in entries[1:])
    for entry, (_, fields) in zip(entries, graph.nodes(data=True), strict=True):
        fields |= entry
        del fields["id"]
        fields.pop("parent", None)
    return graph


def _unfold(root: Blueprint, max_calls: int) -> list[_Call]:
    calls: list[_Call] = []
    vertices, max_vertices = 0, _VERTICES_PER_CALL * max_calls

    def check_room(more_vertices: int, more_calls: int) -> None:
        if len(calls) + more_calls > max_calls:
            raise GeneratorError(f"the tree would have more than {max_calls:,} calls")
        if vertices + more_vertices > max_vertices:
            raise GeneratorError(f"the tree would have more than {max_vertices:,} vertices before contraction")

    check_room(root.vertices, root.callees + 1)
    # (an edge, the call that it leaves, repeat index, copies left or 0 if new)
    stack: list[tuple[Link, _Call | None, int, int]] = [((root, False, 1), None, 0, 0)]
    while stack:
        (blueprint, contracted, times), call, index, copies = stack.pop()
        depth = 0 if call is None else call.depth + (not contracted)
        try:
            if not (in_a_row := whole(times(depth, index)) if callable(times) else times):
                continue
            if in_a_row > MAX_REPEAT:
                raise GeneratorError(f"a call may be repeated {MAX_REPEAT:,} times at most, got {in_a_row:,}")
            if not copies and (repeat := blueprint.repeat) is not None:
                copies, index = (whole(repeat(depth, index)) if callable(repeat) else repeat), 0
                if not copies:
                    continue
                more_vertices, more_calls = blueprint.size(copies)
                check_room(more_vertices, more_calls + (not contracted))
            tape, cost, checkpoint, result, state = blueprint.values
            if call is None or not contracted:
                if call is not None:
                    call.tape.append(0)
                    call.cost.append(0)
                call = _Call(blueprint.constructor.name, call, depth, [0], [0], in_a_row)
                calls.append(call)
            call.tape[-1] += tape(depth, index) if callable(tape) else tape
            call.cost[-1] += cost(depth, index) if callable(cost) else cost
            call.checkpoint += checkpoint(depth, index) if callable(checkpoint) else checkpoint
            if result is not None:
                call.result = (call.result or 0) + (result(depth, index) if callable(result) else result)
            if state is not None:
                call.state = (call.state or 0) + (state(depth, index) if callable(state) else state)
        except GeneratorError as error:
            raise GeneratorError(f"in {blueprint.constructor!r} at depth {depth}: {error}") from None
        vertices += 1
        check_room(0, 0)

        for link in reversed(blueprint.right):
            stack.append((link, call, index, 0))
        if copies > 1:
            stack.append(((blueprint, blueprint.constructor.contract_repeats, 1), call, index + 1, copies - 1))
        else:
            for link in reversed(blueprint.middle):
                stack.append((link, call, index, 0))
        for link in reversed(blueprint.left):
            stack.append((link, call, index, 0))
    if not calls:
        raise GeneratorError("the root's repeat count is 0, so there is no call")
    return calls


def _entries(calls: list[_Call]) -> list[dict[str, Any]]:
    entries = []
    numbers: dict[str, int] = {}
    # Only a stretch can tell a caller's segments apart by their cost.
    with_stretches = {id(call.caller) for call in calls if call.state is not None}
    for call in calls:
        stem = call.name or "s"
        if stem[-1] in "_0123456789":  # or else the first `f1` and the eleventh `f` would share an id
            stem += "_"
        number = numbers[stem] = numbers.get(stem, 0) + 1
        call.id = f"{stem}{number}"
        entry = {"id": call.id, "tape": list(map(_plain, call.tape)), "cost": _plain(sum(call.cost))}
        if id(call) in with_stretches and any(call.cost[1:]):
            entry["cost"] = list(map(_plain, call.cost))
        if call.name:
            entry["name"] = call.name
        if call.caller is not None:
            entry["parent"] = call.caller.id
            entry["checkpoint"] = _plain(call.checkpoint)
            if call.result is not None:
                entry["result"] = _plain(call.result)
            if call.state is not None:
                entry["state"] = _plain(call.state)
            if call.repeat > 1:
                entry["repeat"] = call.repeat
        entries.append(entry)
    return entries


def _plain(number: Number) -> float:
    return number if isinstance(number, int) else float(number)
