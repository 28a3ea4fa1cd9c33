"""Hugging Face models fill a key-value cache by default, even in training, where nothing reads it.

The cache would keep every layer's keys and values alive, whatever is recomputed. Turning it off would change the
results, since attention then sees other strides and other masks. So it stays on, and forgets what it is given.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

CACHE_ARGUMENTS = ("use_cache", "cache", "past_key_values")
_LIBRARY = "transformers.cache_utils"
_PLAIN_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer")
_FORGOTTEN = (
    "The planned step did not read the key-value cache, so the plan keeps no keys or values in it while training. "
    "Pass use_cache=True, or plan again with this step."
)

_threads: list[int] = []
"""Those in which caches forget, once for each call that asks for it."""
_lock = threading.Lock()


class ForgottenError(RuntimeError):
    """A step reads a cache that was taken to be unused."""


class _Forgotten:
    """It stands for keys or values, and knows only their shape."""

    def __init__(self, tensor: Tensor) -> None:
        self.shape = tensor.shape

    def numel(self) -> int:
        return self.shape.numel()

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise ForgottenError(_FORGOTTEN)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") or not hasattr(Tensor, name) else ForgottenError(_FORGOTTEN)

    __getitem__ = __torch_function__


def caches_by_default(module: nn.Module) -> bool:
    return (
        getattr(getattr(module, "config", None), "use_cache", None) is True
        and "use_cache" in inspect.signature(module.forward).parameters
        and _LIBRARY in sys.modules
    )


def leaves_cache_to_default(forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the caller neither asks for a cache nor brings one."""
    positional = inspect.signature(forward).bind_partial(*args).arguments if args else {}  # That is slow.
    given = positional | kwargs
    return all(given.get(name) is None for name in CACHE_ARGUMENTS)


def _then_forgetting(update: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(update)
    def forgetful(layer: Any, *args: Any, **kwargs: Any) -> Any:
        result = update(layer, *args, **kwargs)
        is_ours = torch.compiler.is_compiling() or threading.get_ident() in _threads
        if is_ours and torch.is_grad_enabled():
            layer.keys, layer.values = _Forgotten(layer.keys), _Forgotten(layer.values)
        return result

    return forgetful


@contextmanager
def forgetting() -> Iterator[None]:
    """The model makes its cache for itself, so the classes of its layers are changed for a while."""
    kinds: list[Any] = [kind for name in _PLAIN_LAYERS if (kind := getattr(sys.modules.get(_LIBRARY), name, None))]
    with _lock:
        for kind in () if _threads else kinds:
            kind.update = _then_forgetting(kind.update)
        _threads.append(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _threads.remove(threading.get_ident())
            for kind in () if _threads else kinds:
                kind.update = kind.update.__wrapped__
