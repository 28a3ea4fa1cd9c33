from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import ctr
from ctr._base.exact import to_ticks
from ctr.cli import _options as options
from ctr.cli._output import print_json, print_rows


@click.command()
@options.tree
@options.scheme
@click.option("--bound", "-b", metavar="B", help=options.BOUND_HELP)
@options.stretches
@options.storage
@options.as_json
def check(tree_file: Path, scheme_file: Path, bound: str | None, stretches: bool, as_json: bool) -> None:
    """Replay any scheme for its exact peak and cost.

    Exits with 1 if the scheme passes --bound or the disk's bound. --no-stretches says which least memory `min` is.
    """
    from ctr.api import summary
    from ctr.api.solution import figures
    from ctr.api.solving import bounds_for
    from ctr.model.bounds import as_number
    from ctr.model.replay.machine import measure_all
    from ctr.model.replay.results import stored_results
    from ctr.model.scheme.lists import ends_of, labels_of

    tree = options.load_tree(tree_file)
    choice = options.load_choice(scheme_file, tree)
    peak, _, disk_peak = outcome = measure_all(tree, choice)
    replay = ctr.Replay.of(tree, choice, outcome)
    joint, results = labels_of(tree, choice.joint), labels_of(tree, stored_results(tree, choice))
    ends = ends_of(tree, choice.stretches)
    document: dict[str, Any] = {**figures(tree, replay), "joint": joint, "results": results}
    if tree.has_states and not choice.parts:
        document["stretches"] = ends
    rows = [
        ("peak", summary.memory(tree, replay.peak, exact=True)),
        *summary.describe_costs(tree, replay),
        *(summary.describe_loops(tree, choice) if tree.has_loops else summary.describe_choices(tree, joint, ends)),
        *summary.describe_disk(tree, choice, replay.disk_peak),
    ]
    if choice.results:
        unused = len(choice.results) - len(results)
        note = f"; {unused:,} more would never be restored, and are not stored" if unused else ""
        rows.append(("results", summary.labels(tree, results) + note))
    excess: dict[str, int] = {}
    if bound is not None:
        limit = bounds_for(tree, stretches).read(bound)
        document["bound"] = as_number(limit)
        excess[f"the bound of {summary.memory(tree, as_number(limit))}"] = peak - to_ticks(limit, tree.memory_places)
    if tree.disk_bound is not None:
        excess["the disk's bound"] = disk_peak - tree.disk_bound
    passed = [f"{summary.memory(tree, tree.as_memory(over))} over {name}" for name, over in excess.items() if over > 0]
    if excess:
        document["fits"] = not passed
        rows.append(("fits", f"no, {' and '.join(passed)}" if passed else f"yes, within {' and '.join(excess)}"))
    if as_json:
        print_json(document)
    else:
        print_rows(rows)
    raise SystemExit(1 if passed else 0)
