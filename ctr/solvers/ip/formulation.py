"""The problem that the integer program is built on, where the tree has stretches or loops."""

from __future__ import annotations

from dataclasses import replace
from math import comb

from ctr._base.errors import InputError
from ctr.model.problem import Problem
from ctr.model.tied_loops import TiedLoops
from ctr.model.tree import CallTree
from ctr.solvers import ip
from ctr.solvers.written_out import WrittenOut

MOST_STRETCHES = 500
"""That a scheme could have. A row of 32 calls has as many, and HiGHS proves nothing on a longer one."""
MOST_COMBINED_CALLS = 20
"""With result checkpoints too, the model grows with the cube of their number."""


def count_stretches(tree: CallTree) -> int:
    """All that are possible, without writing out a loop."""
    count = 0
    for callees, copies in zip(tree.callees, tree.copies, strict=True):
        later = 0
        for callee in reversed(callees):
            steps = tree.repeat[callee]
            if tree.fixed[callee] == "split":
                later = 0
                continue
            count += copies * (steps * later + comb(steps, 2)) * (tree.state[callee] is not None)
            later += steps
    return count


def takes_stretches(tree: CallTree, results: bool = False) -> bool:
    """Whether a model with stretches is within reach."""
    most_calls = MOST_COMBINED_CALLS if results else ip.SOLVER.most_calls
    return tree.unrolled_calls <= most_calls and count_stretches(tree) <= MOST_STRETCHES


def formulate(problem: Problem, results: bool) -> WrittenOut:
    """For a model that leaves out no scheme. Where there is none, the error says what to change."""
    tree, tie = problem.tree, problem.tie
    if not tree.storage.is_plain and (tie or results):
        refused = "ties" if tie else "result checkpoints"
        raise InputError(f"with {refused}, the integer program takes no 'storage'; pass --no-disk and --copy 0")
    without = "for the one without stretches, pass --no-stretches or stretches=False"
    if tie and problem.stretches and TiedLoops(tree, problem.groups).longest:
        raise InputError(f"with ties, each number of snapshots has an integer program of its own; {without}")
    if tie:
        problem = replace(problem, stretches_allowed=False)
    if problem.stretches and results and tree.unrolled_calls > MOST_COMBINED_CALLS:
        limit = f"with both stretches and result checkpoints, the integer program takes {MOST_COMBINED_CALLS} calls"
        raise InputError(f"{limit}; {without}")
    if problem.stretches and (count := count_stretches(tree)) > MOST_STRETCHES:
        limit = f"the integer program takes {MOST_STRETCHES:,} possible stretches, and this tree has {count:,}"
        raise InputError(f"{limit}; {without}")
    if tie or tree.unrolled_calls <= ip.SOLVER.reach(results):
        formulated = WrittenOut(problem, loops=bool(tie) and not results)
        if ip.SOLVER.reaches(formulated.problem, results):
            return formulated
    plain, stored = ip.SOLVER.reach(False), ip.SOLVER.reach(True)
    raise InputError(f"the integer program takes {plain:,} distinct calls, or {stored:,} with results")
