"""The built-in families. Each is written as a user's own would be."""

from functools import partial
from typing import Annotated, Literal

from numpy.random import Generator

from generators.constructors import Constructor, Part, loop, repeated, tape
from generators.errors import GeneratorError
from generators.unfold import MAX_CALLS, MAX_REPEAT
from generators.values import Value, draw

Count = Annotated[int, range(1, MAX_CALLS + 1)]
Balance = Literal["even", "shrinking-remainder", "shifting", "shrinking-prefix"]


def sequence(depth: Count = 9, balance: Balance = "even", k: float = 1) -> Constructor:
    """A routine that calls itself, `depth` calls in all. Uneven tapes change by 5 * k a level."""

    def shrinking(index: int) -> float:
        return round(5 * k * (depth - 1 - index), 9)

    def growing(index: int) -> float:
        return round(5 * k * (index + 1), 9)

    balances: dict[Balance, tuple[Value, Value]] = {
        "even": (5, 5),
        "shrinking-remainder": (5, shrinking),
        "shifting": (growing, shrinking),
        "shrinking-prefix": (shrinking, 5),
    }
    prefix, remainder = balances[balance]
    last = Constructor(tape=10, cost=10, checkpoint=10, result=10)
    if depth == 1:
        return last
    return Constructor(
        tape=prefix, cost=10, checkpoint=10, result=10, middle=last, right=tape(remainder), repeat=depth - 1
    )


def fork(
    depth: Count = 8, width: Count = 4, balance: Balance = "even", k: float = 1, remainder: float = 0
) -> Constructor:
    """A root that calls the sequence `width` times and then records `remainder` more."""
    calls = loop(sequence(depth, balance, k), tape(5), times=width)
    return Constructor(tape=5, cost=10, middle=calls, right=tape(remainder))


def balanced(depth: Annotated[int, range(1, 10_001)] = 4, width: Count = 2) -> Constructor:
    """A tree of `depth` levels in which every call but the leaves makes `width` calls."""
    level = Constructor(tape=10, cost=10, checkpoint=10, result=10)
    for _ in range(depth - 1):
        level = Constructor(tape=5, cost=10, checkpoint=10, result=10, middle=loop(level, tape(5), times=width))
    return level


def random(rng: Generator, calls: Count = 100) -> Constructor:
    """Each of `calls` calls hangs under any earlier one, with uniformly drawn sizes and costs."""
    size, cost = draw("integers", 0, 101), draw("integers", 1, 101)
    checkpoint, result = draw("integers", 1, 41), draw("integers", 1, 21)
    routine = partial(Constructor, tape=size, cost=cost, checkpoint=checkpoint, result=result)
    callers = rng.integers(range(1, calls)).tolist()
    bodies: dict[int, list[Part]] = {caller: [] for caller in [0, *callers]}
    leaf, between = routine(), tape(size)
    for callee, caller in enumerate(callers, 1):
        bodies[caller] += routine(middle=bodies[callee]) if callee in bodies else leaf, between
    return routine(middle=bodies[0])


def timestepping(
    steps: Annotated[int, range(1, MAX_REPEAT + 1)] = 10,
    newton: Count = 3,
    krylov: Count = 5,
    state: Count = 100,
    equal: bool = False,
) -> Constructor:
    """Time steps around Newton around a Krylov solver. Iteration counts are drawn around their means, unless `equal`
    makes all steps alike, and so one call with `repeat`.
    """
    # Drawn counts stay close to their means over this many calls, so they would reach the limit, after a long wait.
    if not equal and steps * (1 + newton * (4 + 2 * krylov)) > 1.1 * MAX_CALLS:
        raise GeneratorError(f"the tree would have more than {MAX_CALLS:,} calls; with equal=true, steps add none")

    def routine(name: str, vectors: int, *body: Part, snapshot: int | None = None) -> Constructor:
        size = vectors * state
        return Constructor(name, tape=size, cost=size, checkpoint=2 * state, result=state, state=snapshot, middle=body)

    def around(mean: int) -> Value:
        return mean if equal else lambda rng: 1 + rng.poisson(mean - 1)

    again = repeated if equal else loop
    iteration = routine("matvec", 4), routine("precondition", 6), tape(3 * state)
    solve = routine("solve", 1, loop(*iteration, times=around(krylov)), tape(state))
    update = routine("newton", 1, routine("residual", 12), routine("jacobian", 30), solve, tape(2 * state))
    step = routine("step", 1, again(update, times=around(newton)), tape(state), snapshot=2 * state)
    return routine("main", 1, again(step, times=steps), tape(state))
