"""What is particular to a sweep's export: which columns are its axes, and which statuses say nothing of the runtime."""

from collections.abc import Mapping, Sequence

from fitting.readers.grouping import sets_size

COLUMNS = {"seed", "tightness", "solver", "calls", "status", "seconds", "timed_out"}
OTHER_COLUMNS = {
    *("bound", "requested_bound", "peak", "cost", "lower_bound", "build_seconds", "solve_seconds", "extra_cost", "gap"),
    *("split_peak", "least_memory", "joint_calls", "stored_results", "solver_used", "tie", "time_limit", "gap_limit"),
    *("memory_limit", "error", "finished", "fingerprint", "solver_version", "packages", "stretches", ""),
}
"""Where a user has moved the columns, any beyond these counts as a parameter of the trees."""
PROVING_SOLVERS = ("auto", "dp", "ip")


def series_labels(columns: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """A series for each solver, bound and parameter value that leaves the number of calls alone."""
    bound = "requested_bound" if "requested_bound" in columns else "tightness"
    names = list(columns)
    start = names.index("seed")
    is_as_written = names[start : start + 3] == ["seed", "tightness", "solver"]
    parameters = [name for name in (names[:start] if is_as_written else names) if name not in COLUMNS | OTHER_COLUMNS]
    axes = [*parameters, "seed", bound, "solver"]

    def is_pooled(axis: str) -> bool:
        others = (columns[other] for other in axes if other != axis)
        return axis in ("tree", "calls") or sets_size(others, columns["calls"])

    apart = [*(axis for axis in parameters if not is_pooled(axis)), bound]
    varying = [[f"{axis}={value}" for value in columns[axis]] for axis in apart if len(set(columns[axis])) > 1]
    return [list(columns["solver"]), *varying]


def gave_up(solver: str, status: str) -> bool:
    """Of a run that ended before its time limit."""
    return status in ("feasible", "unknown") and solver.partition("+")[0] in PROVING_SOLVERS
