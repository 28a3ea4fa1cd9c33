"""Run one call joint: `torch.utils.checkpoint`, with the replay made to see and change nothing new."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from torch import Size, Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten
from torch.utils.checkpoint import checkpoint

from ctr.torch.objects import PLAIN_VALUES, fingerprint, is_plain
from ctr.torch.randomness import RandomState

LARGEST_COPIED_BUFFER = 16_384
"""Elements. Statistics and power iterations are smaller; masks and tables, which seldom change, are larger."""


def is_copied(buffer: Tensor) -> bool:
    return buffer.numel() <= LARGEST_COPIED_BUFFER and not buffer.requires_grad


class Surroundings:
    """The attributes, parameters and buffers of a call's modules, as they stood when the call began.

    Small buffers are copied. The other tensors are only referred to, and must not be written before the replay.
    """

    def __init__(self, module: nn.Module) -> None:
        self.attributes = [(inner, vars(inner).copy()) for inner in module.modules()]
        buffers = _entries(inner._buffers for inner, _ in self.attributes)
        # Sharded parameters are left to FSDP, which swaps them itself.
        parameters = [e for e in _entries(inner._parameters for inner, _ in self.attributes) if is_plain(e[2])]
        self.tensors = buffers + parameters
        self.copies = {id(buffer): buffer.clone() for _, _, buffer in buffers if is_copied(buffer)}
        self.versions = self._versions()

    def _versions(self) -> list[int]:
        return [t._version for _, _, t in self.tensors if id(t) not in self.copies and not t.is_inference()]

    def can_return(self) -> bool:
        return self.versions == self._versions()

    @contextmanager
    def revisited(self) -> Iterator[None]:
        """Go back to that moment, on copies, so that whatever happens there is forgotten afterwards."""
        present = [(inner, vars(inner)) for inner, _ in self.attributes]
        present_tensors = [(table, name, table[name]) for table, name, _ in self.tensors]
        copies = {key: copy.clone() for key, copy in self.copies.items()}
        try:
            for inner, attributes in self.attributes:
                object.__setattr__(inner, "__dict__", attributes.copy())
            for table, name, tensor in self.tensors:
                table[name] = copies.get(id(tensor), tensor)
            yield
        finally:
            for inner, attributes in present:
                object.__setattr__(inner, "__dict__", attributes)
            for table, name, tensor in present_tensors:
                table[name] = tensor


def _entries(tables: Iterable[Any]) -> list[tuple[Any, str, Tensor]]:
    return [(table, name, tensor) for table in tables for name, tensor in table.items() if tensor is not None]


class JointCall:
    """One call, first run as it was made and later replayed from its tensor arguments.

    `checkpoint` sees only those tensors, all positional, since it neither tracks tensors in keywords or containers
    nor passes on keywords that share a name with its own. `around(call, replaying)` encloses each run.
    """

    def __init__(
        self,
        call_id: str,
        module: nn.Module,
        forward: Callable[..., Any],
        around: Callable[["JointCall", bool], AbstractContextManager[None]],
    ) -> None:
        self.id = call_id
        self.forward = forward
        self.around = around
        self.surroundings = Surroundings(module)
        self.first_arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None
        self.changed_an_argument = False

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.first_arguments = (args, kwargs)
        leaves, self.layout = tree_flatten(self.first_arguments, is_leaf=lambda item: isinstance(item, Size))
        self.others = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, Tensor)}
        # A tensor that is passed twice must come back as one object: attention asks whether `query is key`.
        tensors = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Tensor)))
        numbers = {tensor: number for number, tensor in enumerate(tensors)}
        self.places = {i: numbers[leaf] for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
        self.objects = [leaf for leaf in self.others.values() if not isinstance(leaf, PLAIN_VALUES)]
        self.objects_before = fingerprint(self.objects)
        versions = [tensor._version for tensor in tensors]
        self.random_state = RandomState(tensor.device for tensor in tensors)
        result = checkpoint(self._forward, *tensors, use_reentrant=False, preserve_rng_state=False)
        self.random_state.forget_unused()
        self.changed_an_argument = versions != [tensor._version for tensor in tensors]
        return result

    def _forward(self, *tensors: Tensor) -> Any:
        if self.first_arguments is None:
            return self._replay(tensors)
        (args, kwargs), self.first_arguments = self.first_arguments, None
        with self.around(self, False):
            return self.forward(*args, **kwargs)

    def _replay(self, tensors: tuple[Tensor, ...]) -> None:
        with self.around(self, True):
            # Planning keeps such calls split, so this guards against a step that has changed since.
            changed = self.changed_an_argument or fingerprint(self.objects) != self.objects_before
            if changed or not self.surroundings.can_return():
                what = "an argument (a key-value cache, perhaps)" if changed else "a parameter or a large buffer"
                raise RuntimeError(
                    f"{self.id} cannot be recomputed: {what} has changed since the call began. "
                    "Plan again with this step, or remove the plan."
                )
            leaves = self.others | {i: tensors[number] for i, number in self.places.items()}
            args, kwargs = tree_unflatten([leaves[i] for i in range(len(leaves))], self.layout)
            with self.surroundings.revisited(), self.random_state.rewound():
                self.forward(*args, **kwargs)
