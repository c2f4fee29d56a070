"""Checks on the classes that users add, made as each is defined."""

import inspect
from collections.abc import Container, Mapping, Sequence

from raysweep.errors import InputError


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("raysweep.")


def check_name(
    kind: type, name: object, registry: Mapping[str, type], reserved: Container[str]
) -> None:
    """A user's class may replace their own earlier one, as in a notebook, but none of ours."""
    is_valid = isinstance(name, str) and name.isidentifier() and name not in reserved
    if not is_valid or name in {taken for taken, other in registry.items() if is_ours(other)}:
        raise InputError(f"{kind.__name__} cannot be called {name!r}. Choose another `name`.")


def default_instance(kind: type) -> object:
    try:
        return kind()
    except TypeError as error:
        raise InputError(f"Every setting of {kind.__name__} needs a default: {error}") from None


def check_methods(instance: object, base: type, required: Sequence[str]) -> None:
    """It must define the `required` methods, and take the arguments that `base`'s methods take."""
    kind = type(instance)
    for name, method in inspect.getmembers(base, inspect.isfunction):
        if name.startswith("_"):
            continue
        _, *arguments = inspect.signature(method).parameters
        usage = f"def {name}({', '.join(['self', *arguments])})"
        if name in required and getattr(kind, name) is method:
            raise InputError(f"{kind.__name__} needs a `{name}` method: {usage}")
        try:
            inspect.signature(getattr(instance, name)).bind(*arguments)
        except TypeError:
            raise InputError(f"`{name}` of {kind.__name__} must be a method: {usage}") from None
