"""Tell the model that a plan was made for from any other."""

from dataclasses import dataclass

from torch import nn

from ctr._base.errors import InputError, quoted
from ctr.torch.compat import COMPILED_CALL, inside_compile, is_compiled

_CALLED = ("forward", COMPILED_CALL)


def unwrapped(model: nn.Module) -> nn.Module:
    """The user's own model, inside any DistributedDataParallel or torch.compile wrapper."""
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    while True:
        if isinstance(model, nn.parallel.DistributedDataParallel):
            model = model.module
        elif (inner := inside_compile(model)) is not None:
            model = inner
        else:
            return model


def has_compiled_parts(model: nn.Module) -> bool:
    return any(
        inside_compile(module) is not None or any(map(is_compiled, map(vars(module).get, _CALLED)))
        for module in model.modules()
    )


@dataclass(frozen=True)
class Identity:
    modules: dict[str, str]
    """Each module's class, by path, without the prefix that sharding adds."""
    parameters: dict[str, tuple[int, ...]]
    """Each parameter's shape."""

    @staticmethod
    def of(model: nn.Module) -> "Identity":
        return Identity(
            {path: type(module).__name__.removeprefix("FSDP") for path, module in model.named_modules(prefix="model")},
            {name: tuple(parameter.shape) for name, parameter in model.named_parameters(prefix="model")},
        )

    def check(self, model: nn.Module) -> None:
        """Refuse a model that is built differently, naming the first difference."""
        found = Identity.of(model)
        for planned, present in ((self.modules, found.modules), (self.parameters, found.parameters)):
            for name in (*planned, *present):
                if planned.get(name) != present.get(name):
                    raise InputError(
                        f"the plan is for another model: {quoted(name)} is {present.get(name, 'missing')} here, "
                        f"and {quoted(planned.get(name, 'missing'))} in the plan"
                    )
