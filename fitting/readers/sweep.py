"""What is particular to a sweep's export: its axes come first, and some statuses say nothing of the runtime."""

from collections.abc import Mapping, Sequence

from fitting.readers.grouping import sets_size

COLUMNS = {"seed", "tightness", "solver", "calls", "status", "seconds", "timed_out", "fingerprint"}
PROVING_SOLVERS = ("auto", "dp", "ip")


def series_labels(columns: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """A series for each solver, bound and parameter value that leaves the number of calls alone."""
    names = list(columns)
    bound = "requested_bound" if "requested_bound" in columns else "tightness"
    parameters = names[: names.index("seed")]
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
