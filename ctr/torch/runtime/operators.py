"""What the log must know of each operator, which is more than its schema tells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ctr.torch import compat

Place = tuple[int, str]
"""An argument's position and name."""

_ALIASING = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "record_stream", "_local_scalar_dense"}
# Whatever fills their results may be a kernel that the log cannot see.
_UNFILLED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_SHAPE_ONLY = {f"{kind}_like" for kind in ("zeros", "ones", "full", "rand", "randn", "randint")}
_SHAPE_ONLY |= {"new_zeros", "new_ones", "new_full"}
_OVERWRITING = {"copy_", "fill_", "zero_", "bernoulli_", "normal_", "uniform_", "random_", "exponential_"}
# In training these update running statistics, on which their results do not depend. Their schemas do not say so.
_NORMALISING = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "batch_norm_update_stats"}
_NORMALISING |= {"batch_norm_gather_stats", "batch_norm_gather_stats_with_counts"}
# On an accelerator these add in a free order.
_ATOMIC = {"index_add", "index_reduce", "scatter_add", "scatter_reduce", "put", "bincount", "histc", "cumsum"}
# These keep the state of their dropout in a tensor that they overwrite unannounced.
_RECURRENT = {"_cudnn_rnn", "miopen_rnn"}
# The later results of fused kernels are seeds and workspaces, parts of which may never be written.
_FUSED_PREFIXES, _FUSED_SUFFIX = ("_", "cudnn_", "miopen_", "mkldnn_"), "_forward"


@dataclass(frozen=True, slots=True)
class Traits:
    name: str
    is_repeatable: bool = False
    """Whether it is PyTorch's own and fills its results. Another library's operator may hide any state."""
    is_unfilled: bool = False
    is_atomic: bool = False
    is_unordered: bool = False
    """Whether it may add in a free order on CPU too."""
    has_scratch: bool = False
    is_random: bool = False
    is_pointwise: bool = False
    has_dynamic_shape: bool = False
    communicates: bool = False
    reads_shape_only: bool = False
    written: tuple[Place, ...] = ()
    overwrites: bool = False
    """Whether it writes every element of those arguments without reading any."""
    statistics: tuple[Place, ...] = ()
    training: Place | None = None
    dropout: Place | None = None
    probability: Place | None = None
    """That of an attention's dropout, without which it draws nothing."""


def argument(place: Place, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return args[place[0]] if place[0] < len(args) else kwargs.get(place[1])


_known: dict[int, tuple[Any, Traits | None]] = {}
"""By id, since an operator's own hash is slow. Each is kept alive, so that its id stays its own."""


def traits_of(operator: Any) -> Traits | None:
    """None for an operator that neither makes nor changes a value, such as a view."""
    entry = _known.get(id(operator))
    if entry is None:
        entry = _known[id(operator)] = operator, _read_traits(operator)
    return entry[1]


def _read_traits(operator: Any) -> Traits | None:
    arguments = compat.arguments_of(operator)
    if arguments is None:
        return Traits(operator.name())
    name, tags, is_own = operator.overloadpacket.__name__, operator.tags, operator.namespace == "aten"
    if (
        operator.namespace in ("profiler", "prim")
        or operator.is_view
        or torch.Tag.inplace_view in tags
        or name in _ALIASING
    ):
        return None
    places = {entry.name: (position, entry.name) for position, entry in enumerate(arguments)}
    written = [entry for entry in arguments if entry.alias_info is not None and entry.alias_info.is_write]
    communicates = "c10d" in operator.namespace
    return Traits(
        name,
        is_repeatable=is_own and name not in _UNFILLED,
        is_unfilled=is_own and name in _UNFILLED and not written,
        is_atomic=name.rstrip("_") in _ATOMIC,
        is_unordered="index_put" in name,
        has_scratch=name.startswith(_FUSED_PREFIXES) or name.endswith(_FUSED_SUFFIX),
        is_random=torch.Tag.nondeterministic_seeded in tags,
        is_pointwise=torch.Tag.pointwise in tags,
        has_dynamic_shape=torch.Tag.dynamic_output_shape in tags and name != "index",
        communicates=communicates,
        reads_shape_only=is_own and name in _SHAPE_ONLY | _UNFILLED and "self" in places and not written,
        # A collective of c10d works in place, whatever its schema says.
        written=tuple(places.values() if operator.namespace == "c10d" else (places[e.name] for e in written)),
        overwrites=name in _OVERWRITING,
        statistics=(places["running_mean"], places["running_var"]) if name in _NORMALISING else (),
        training=places.get("training"),
        probability=places.get("dropout_p"),
        dropout=places["dropout"] if name in _RECURRENT else None,
    )


def updated_statistics(traits: Traits, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Place, ...]:
    is_frozen = traits.statistics and traits.training and not argument(traits.training, args, kwargs)
    return () if is_frozen else traits.statistics
