"""Typed groups of settings. Each part of the package declares its own beside its code."""

import dataclasses
import math
import types
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NewType,
    Self,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

from raysweep.errors import InputError, unknown

Value = bool | int | float | str | None


@dataclasses.dataclass(frozen=True)
class Rule:
    """A condition on a setting, attached with `Annotated`."""

    holds: Callable[[Any], bool]
    wording: str


Count = Annotated[int, Rule(lambda n: n >= 1, "at least 1")]
Natural = Annotated[int, Rule(lambda n: n >= 0, "at least 0")]
Positive = Annotated[float, Rule(lambda x: x > 0, "above 0")]
NonNegative = Annotated[float, Rule(lambda x: x >= 0, "at least 0")]
Fraction = Annotated[float, Rule(lambda x: 0 <= x < 1, "at least 0 and below 1")]
# Names from the user's data. Only a lower-case `none` is the empty list, since `None` may be one.
Names = NewType("Names", tuple[str, ...])


def added(default: Any) -> Any:
    """Declares a setting that earlier releases lack. At this default it is no part of an id."""
    return dataclasses.field(default=default, metadata={"added": True})


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Settings:
    """Subclasses are frozen dataclasses whose fields can be set from text."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def changed(self, values: Mapping[str, object], prefix: str = "") -> Self:
        """A copy with `values`, each checked and converted to its field's type."""
        hints = _hints(type(self))  # type: ignore[arg-type]
        names = self.values().keys()
        converted = {}
        for name, value in values.items():
            if name not in names:
                raise unknown("setting", prefix + name, (prefix + known for known in names))
            try:
                converted[name] = _convert(value, hints[name])
            except ValueError as error:
                raise InputError(f"{prefix}{name} must be {error}, not {value!r}.") from None
        return dataclasses.replace(self, **converted)

    def values(self) -> dict[str, Value]:
        """Every field as a plain value that `changed` accepts."""
        names = (field.name for field in dataclasses.fields(self))
        return {name: plain(getattr(self, name)) for name in names if not name.startswith("_")}

    def idle(self) -> set[str]:
        """The fields that cannot change the result, given the others."""
        return set()

    def effective(self) -> dict[str, Value]:
        idle = self.idle()
        return {name: value for name, value in self.values().items() if name not in idle}

    def hashed(self) -> dict[str, Value]:
        """The settings that go into ids."""
        as_before = {
            field.name
            for field in dataclasses.fields(self)
            if field.metadata.get("added") and getattr(self, field.name) == field.default
        }
        return {name: value for name, value in self.effective().items() if name not in as_before}


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def plain(value: Any) -> Value:
    """Sequences as the comma-separated text that a user would type; other values as they are."""
    if isinstance(value, list | tuple):
        return (
            ",".join(
                str(item).removesuffix(".0") if isinstance(item, float) else str(item)
                for item in value
            )
            or "none"
        )
    if callable(value):
        return value.__name__
    return value.item() if hasattr(value, "item") else value


def _convert(value: Any, hint: Any) -> Any:
    """`value` as a `hint`. Raises ValueError with what it should have been."""
    origin, arguments = get_origin(hint), get_args(hint)
    text = str(value).strip()
    if origin is Annotated:
        value = _convert(value, arguments[0])
        for rule in arguments[1:]:
            if not rule.holds(value):
                raise ValueError(rule.wording)
        return value
    if origin in (Union, types.UnionType):
        return None if text.lower() in ("none", "auto") else _convert(value, arguments[0])
    if hint is Names:
        return _convert_names(value)
    if origin is tuple:
        return _convert_items(value, arguments)
    if origin is Literal:
        for choice in arguments:
            if text.lower() == str(choice).lower():
                return choice
        raise ValueError("one of " + ", ".join(map(str, arguments)))
    if hint is bool:
        return _convert(value, Literal["true", "false"]) == "true"
    if hint in (int, float):
        return _convert_number(text, hint)
    if not text:
        raise ValueError("some text")
    return text


def _convert_items(value: Any, hints: Sequence[Any]) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        text = str(value).strip()
        value = [] if text.lower() in ("", "none") else text.split(",")
    if hints[-1] is Ellipsis:
        hints = [hints[0]] * len(value)
    if len(value) != len(hints):
        raise ValueError(f"{len(hints)} values separated by commas")
    return tuple(map(_convert, value, hints))


def _convert_names(value: Any) -> tuple[str, ...]:
    if value is None or str(value).strip() == "none":
        return ()
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(filter(None, (str(item).strip() for item in items)))


def _convert_number(text: str, kind: type) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise ValueError("a whole number" if kind is int else "a number")
    # Twelve digits, so that 0.1 + 0.2 names the same trial as 0.3.
    return int(number) if kind is int else float(f"{number:.12g}")
