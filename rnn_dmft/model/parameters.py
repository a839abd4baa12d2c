"""Numeric fields that know their valid range."""

import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from ..checks import Range, as_array
from ..numerics.arrays import describe, working_dtype

# The fields of the module that `replace` is copying.
_ORIGINAL: contextvars.ContextVar[dict[str, Any]] = contextvars.ContextVar("original")


def parameter(allowed: Range, dimensions: tuple[int, ...] = (0,), **options: Any) -> Any:
    """A field of a `Parameterised` module, with its range and the ranks it may have."""
    return eqx.field(metadata={"range": allowed, "dimensions": dimensions}, **options)


def original(name: str) -> Any:
    """Within `replace`, the value that a field had. It has been checked already."""
    return _ORIGINAL.get({}).get(name)


def is_unchanged(name: str, value: Any) -> bool:
    return value is original(name) and getattr(value, "dtype", None) == working_dtype()


class Parameterised(eqx.Module):
    """A module whose numeric fields are checked, and can be reached by name.

    The parameters of a nested module have dotted names, such as "target.period". The items of
    a tuple are numbered, as in "target.parts.0.period".
    """

    def __check_init__(self) -> None:
        """Convert what a subclass without an `__init__` of its own was given."""
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if "range" in field.metadata and not _is_converted(value):
                self._convert(**{field.name: value})

    def _convert(self, **values: Any) -> None:
        """Check, convert and set fields. For use in `__init__`."""
        for name, value in values.items():
            if not is_unchanged(name, value):
                rules = self.__dataclass_fields__[name].metadata
                value = as_array(name, value, rules["range"], rules["dimensions"])
            object.__setattr__(self, name, value)

    def _walk(self) -> Iterator[tuple[str, Array, Range]]:
        for field in dataclasses.fields(self):
            yield from _walk(field.name, getattr(self, field.name), field.metadata.get("range"))

    def parameters(self) -> dict[str, Array]:
        """Every numeric parameter that is set, by name."""
        return {name: value for name, value, _ in self._walk()}

    def ranges(self) -> dict[str, Range]:
        return {name: allowed for name, _, allowed in self._walk()}

    def valid(self) -> Array:
        """Whether all parameters are in range. Only traced ones can fail to be."""
        checks = [jnp.all(allowed.holds(value)) for _, value, allowed in self._walk()]
        return jnp.all(jnp.array(checks))

    def replace(self, **changes: Any) -> Any:
        """A checked copy with some fields changed."""
        before = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        try:
            values = _replaced(before, changes)
        except KeyError as error:
            names = ", ".join(dict.fromkeys([*before, *self.parameters()]))
            raise ValueError(
                f"{type(self).__name__} has no {error.args[0]!r}; choose from {names}"
            ) from None
        token = _ORIGINAL.set(before)
        try:
            return type(self)(**values)
        finally:
            _ORIGINAL.reset(token)

    def __repr__(self) -> str:
        shown = (
            f"{field.name}={describe(value)}"
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def _is_converted(value: Any) -> bool:
    if isinstance(value, tuple) and value:
        return all(isinstance(item, Array) for item in value)
    return value is None or isinstance(value, Array | Parameterised)


def _walk(name: str, value: Any, allowed: Range | None) -> Iterator[tuple[str, Array, Range]]:
    if isinstance(value, Parameterised):
        yield from ((f"{name}.{inner}", *rest) for inner, *rest in value._walk())  # pyright: ignore
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _walk(f"{name}.{index}", item, allowed)
    elif value is not None and allowed is not None:
        yield name, value, allowed


def _replaced(items: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Changes within one item are made together, since each alone may not fit the rest."""
    items, nested = dict(items), {}
    for name, value in changes.items():
        head, _, rest = name.partition(".")
        if head not in items:
            raise KeyError(name)
        if rest:
            nested.setdefault(head, {})[rest] = value
        else:
            items[head] = value
    for head, inner in nested.items():
        if isinstance(item := items[head], Parameterised):
            items[head] = item.replace(**inner)
        elif isinstance(item, tuple):
            numbered = {str(index): value for index, value in enumerate(item)}
            items[head] = tuple(_replaced(numbered, inner).values())
        else:
            raise KeyError(f"{head}.{next(iter(inner))}")
    return items
