"""Constructors checked and made ready to unfold: edges marked, values prepared, cycles found, sizes counted."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from generators.constructors import Constructor, Edge, Edges
from generators.errors import GeneratorError
from generators.values import Number, Sampler, Value, prepare

# Nested repeats multiply. Counts stop here, far past any limit, so that the integers stay small.
_COUNTLESS = 10**30

Prepared = Number | Sampler


class Blueprint:
    """What unfolding needs to know of one constructor; `draw_up` fills it in."""

    __slots__ = ("callees", "constructor", "left", "middle", "repeat", "right", "values", "vertices")

    values: tuple[Prepared, Prepared, Prepared, Prepared | None, Prepared | None]
    """Tape, cost, checkpoint, result and state."""
    repeat: int | Sampler | None
    left: Links
    middle: Links
    right: Links
    vertices: int
    """The fewest vertices that it unfolds into; exact if every repeat count is constant."""
    callees: int
    """Likewise the calls, less the first copy, which is a call only if the edge to it says so."""

    def __init__(self, constructor: Constructor) -> None:
        self.constructor = constructor

    def size(self, copies: int) -> tuple[int, int]:
        """`vertices` and `callees` for a given repeat count."""
        if not copies:
            return 0, 0
        vertices, callees = copies, 0 if self.constructor.contract_repeats else copies - 1
        for links, times in (self.left, copies), (self.middle, 1), (self.right, copies):
            for target, contracted, in_a_row in links:
                if target.vertices and in_a_row and not callable(in_a_row):
                    vertices += times * target.vertices
                    callees += times * (target.callees + (not contracted))
        return (vertices, callees) if vertices < _COUNTLESS else (_COUNTLESS, min(callees, _COUNTLESS))


Link = tuple[Blueprint, bool, int | Sampler]
"""An edge's target, whether it is contracted, and how many equal calls it stands for."""
Links = Sequence[Link]


def whole(count: Number) -> int:
    if not isinstance(count, int):
        raise GeneratorError(f"a repeat count must be a whole number, got {count}")
    return count


def draw_up(root: Constructor, rng: np.random.Generator) -> Blueprint:
    """The blueprint of `root`, with one blueprint for each constructor however often it is shared."""
    blueprints = {root: Blueprint(root)}
    prepared: dict[int, Number | Sampler] = {}  # by identity: constructors that share a draw share its batches
    path: dict[Blueprint, None] = {}  # an ordered set: from the root to the blueprint at hand
    stack: list[Blueprint | None] = [blueprints[root]]  # None: the targets of the path's last blueprint are done

    def ready(value: Value) -> Number | Sampler:
        if (known := prepared.get(id(value))) is None:
            known = prepared[id(value)] = prepare(value, rng)
        return known

    def counted(value: Value) -> int | Sampler:
        count = ready(value)
        return count if callable(count) else whole(count)

    def link(edges: Edges, contracted: bool) -> Links:
        links = []
        for part in edges if isinstance(edges, (list, tuple)) else (edges,):
            edge = part if isinstance(part, Edge) else None
            target, mark = (edge.target, edge.contracted) if edge else (part, contracted)
            if not isinstance(target, Constructor):
                raise GeneratorError(f"an edge must lead to a constructor, got {target!r}")
            if (blueprint := blueprints.get(target)) is None:
                blueprint = blueprints[target] = Blueprint(target)
            links.append((blueprint, mark, 1 if not edge or edge.times is None else counted(edge.times)))
            stack.append(blueprint)
        return tuple(links)

    while stack:
        blueprint = stack.pop()
        if blueprint is None:
            blueprint, _ = path.popitem()
            repeat = blueprint.repeat
            copies = 1 if repeat is None else 0 if callable(repeat) else repeat
            blueprint.vertices, blueprint.callees = blueprint.size(copies)
        elif blueprint in path:
            raise _cycle(list(path), blueprint)
        elif not hasattr(blueprint, "vertices"):
            path[blueprint] = None
            stack.append(None)
            constructor = blueprint.constructor
            try:
                if constructor.name is not None and not isinstance(constructor.name, str):
                    raise GeneratorError("a name must be text")
                result = None if constructor.result is None else ready(constructor.result)
                state = None if constructor.state is None else ready(constructor.state)
                cost, checkpoint = ready(constructor.cost), ready(constructor.checkpoint)
                blueprint.values = ready(constructor.tape), cost, checkpoint, result, state
                blueprint.repeat = None if constructor.repeat is None else counted(constructor.repeat)
                blueprint.left = link(constructor.left, True)
                blueprint.middle = link(constructor.middle, False)
                blueprint.right = link(constructor.right, True)
            except GeneratorError as error:
                raise GeneratorError(f"in {constructor!r}: {error}") from None
    return blueprints[root]


def _cycle(path: list[Blueprint], start: Blueprint) -> GeneratorError:
    names = [blueprint.constructor.name or "(unnamed)" for blueprint in (*path[path.index(start) :], start)]
    if len(names) > 20:
        names[10:-5] = ["..."]
    return GeneratorError(f"the constructors form a cycle: {' -> '.join(names)}; use `repeat` for recursion")
