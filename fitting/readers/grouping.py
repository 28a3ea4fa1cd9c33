"""Which columns of a table tell its series apart, where the user has not said so."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from fitting.readers.headings import counts_repetitions, is_unlike_a_setting
from fitting.readers.runs import is_number
from fitting.series import LEAST_SIZES, Floats

_SERIES_WORDS = {"solver", "algorithm", "algo", "method", "variant", "implementation"}
_LEAST_FACTOR, _LEAST_SHARE = 1.2, 0.5
"""A column moves the times if its values differ by this factor, and explain this share of which runs are slow."""


def series_labels(
    headings: Sequence[str], columns: Sequence[Sequence[str]], sizes: Sequence[str], times: Sequence[str]
) -> list[list[str]]:
    """For each column that tells series apart beyond those before it: every row's part of its series' name."""
    labels: list[list[str]] = []
    for heading, cells in zip(headings, columns, strict=True):
        column = _filled_down(cells)
        is_numeric = all(is_number(cell.replace(",", ".")) for cell in column if cell)
        # A label such as `quick_1000` names one series at every size.
        masked = [cell.replace(size, "{p}") if size else cell for cell, size in zip(column, sizes, strict=True)]
        values = masked if not is_numeric and len(set(masked)) < len(set(column)) else list(column)
        adds = len(set(zip(values, *labels, strict=True))) > max(1, len(set(zip(*labels, strict=True))))
        if heading.lower() in _SERIES_WORDS and not is_numeric:
            tells_apart = adds or not labels
        else:
            tells_apart = adds and _is_setting(values, sizes, is_numeric)
            tells_apart &= not (is_numeric and counts_repetitions(heading))
            if tells_apart and is_unlike_a_setting(heading):
                tells_apart = _moves_times(values, list(zip(sizes, *labels, strict=True)), times)
        if tells_apart:
            labels.append([f"{heading}={value}" if is_numeric else value for value in values])
    return labels


def _moves_times(values: Sequence[str], places: Sequence[tuple[str, ...]], times: Sequence[str]) -> bool:
    """Whether the rows of some value are steadily slower than the others at the same place."""
    rows = [row for row, time in enumerate(times) if is_number(time) and 0 < float(time) < np.inf]
    if not rows:
        return False

    def means(numbers: Floats, keys: Sequence[object]) -> Floats:
        index = np.unique([repr(keys[row]) for row in rows], return_inverse=True)[1]
        return (np.bincount(index, numbers) / np.bincount(index))[index]

    log_times = np.log([float(times[row]) for row in rows])
    misses = log_times - means(log_times, places)
    # The gap between two algorithms widens with the size, so only its sign need be steady.
    is_steady = np.square(means(np.sign(misses), values)).sum() >= _LEAST_SHARE * np.count_nonzero(misses)
    return bool(is_steady and np.ptp(means(misses, values)) > np.log(_LEAST_FACTOR))


def _filled_down(cells: Sequence[str]) -> Sequence[str]:
    """A spreadsheet saves a merged cell in its first row alone."""
    heads_blocks = all(not (cell and below) for cell, below in pairwise(cells))
    if not (cells and cells[0] and not cells[-1] and heads_blocks):
        return cells
    filled = list(cells)
    for row in range(1, len(filled)):
        filled[row] = filled[row] or filled[row - 1]
    return filled


def _is_setting(values: Sequence[str], sizes: Sequence[str], is_numeric: bool) -> bool:
    """A setting stays the same over several sizes, whereas a measurement or an id changes from row to row."""
    sizes_of = defaultdict(set)
    for value, size in zip(values, sizes, strict=True):
        sizes_of[value].add(size)
    shares_sizes = sum(map(len, sizes_of.values())) > len(set(sizes))
    if is_numeric and not shares_sizes:  # It may be a coarse measurement that rises with the size.
        return all(len(own) >= LEAST_SIZES for own in sizes_of.values())
    lasting = sum(len(sizes_of[value]) > 1 for value in values)
    return 2 * lasting > len(values) and (shares_sizes or len(sizes_of.keys() - {""}) > 1)


def sets_size(others: Iterable[Sequence[object]], sizes: Sequence[object]) -> bool:
    """Whether the size changes along an axis of a sweep, that is, while all `others` stand still."""
    found = defaultdict(set)
    for size, *place in zip(sizes, *others, strict=True):
        if size:
            found[tuple(place)].add(size)
    return any(len(own) > 1 for own in found.values())
