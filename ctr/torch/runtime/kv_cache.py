"""Hugging Face models fill a key-value cache by default, even in training, where nothing reads it.

The cache keeps every layer's keys and values alive, whatever is recomputed.
"""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

CACHE_ARGUMENTS = ("cache", "past_key_values")


def caches_by_default(module: nn.Module) -> bool:
    return (
        getattr(getattr(module, "config", None), "use_cache", None) is True
        and "use_cache" in inspect.signature(module.forward).parameters
    )


def leaves_cache_to_default(forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the caller neither asks for a cache nor brings one."""
    positional = inspect.signature(forward).bind_partial(*args).arguments if args else {}  # That is slow.
    given = positional | kwargs
    return "use_cache" not in positional and all(given.get(name) is None for name in ("use_cache", *CACHE_ARGUMENTS))
