"""Lists of arrays, and masks that choose among them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress
from math import prod
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.interpreters import ad

Values = Sequence[Any]
Mask = Sequence[bool]
zeros = ad.zeros_like_aval


def pick(values: Iterable[Any], mask: Mask) -> list[Any]:
    return list(compress(values, mask))


def merge(values: Values, mask: Mask, others: Iterable[Any]) -> list[Any]:
    """Put the others in the places that the mask chooses."""
    remaining = iter(others)
    return [next(remaining) if is_chosen else value for value, is_chosen in zip(values, mask, strict=True)]


def blank(aval: Any, rows: int) -> Any:
    """Return so many rows of a type, with its sharding.

    They hold a random number from zero to zero. Given plain zeros, XLA would make one array for all loops that need
    that shape, and keep it beside a copy for each.
    """
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        [data] = jax.make_jaxpr(jax.random.key_data)(aval).out_avals
        return jax.random.wrap_key_data(blank(data, rows), dtype=aval.dtype)
    return lax.broadcast(zeros(aval) + lax.rng_uniform(np.float32(0), np.float32(0), ()).astype(aval.dtype), (rows,))


def size(aval: Any) -> int:
    return prod(aval.shape) * aval.dtype.itemsize


def rows_at(arrays: Values, row: Any) -> list[Any]:
    return [lax.dynamic_index_in_dim(each, row, keepdims=False, allow_negative_indices=False) for each in arrays]


def with_rows(arrays: Values, row: Any, values: Values) -> list[Any]:
    pairs = zip(arrays, values, strict=True)
    return [lax.dynamic_update_index_in_dim(*pair, row, 0, allow_negative_indices=False) for pair in pairs]
