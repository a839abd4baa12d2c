"""Numeric fields that know their valid range."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from ..checks import Range, as_array
from ..numerics.arrays import describe


def parameter(allowed: Range, dimensions: tuple[int, ...] = (0,), **options: Any) -> Any:
    """A field of a `Parameterised` module, with its range and the ranks it may have."""
    return eqx.field(metadata={"range": allowed, "dimensions": dimensions}, **options)


class Parameterised(eqx.Module):
    """A module whose numeric fields are checked, and can be reached by name.

    The parameters of a nested module have dotted names, such as "target.period".
    """

    def __check_init__(self) -> None:
        """Convert what a subclass without an `__init__` of its own was given."""
        self._convert(
            **{n: x for n, x, _ in self._walk() if "." not in n and not isinstance(x, Array)}
        )

    def _convert(self, **values: Any) -> None:
        """Check, convert and set fields. For use in `__init__`."""
        fields = {field.name: field.metadata for field in dataclasses.fields(self)}
        for name, value in values.items():
            array = as_array(name, value, fields[name]["range"], fields[name]["dimensions"])
            object.__setattr__(self, name, array)

    def _walk(self) -> Iterator[tuple[str, Array, Range]]:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Parameterised):
                yield from ((f"{field.name}.{name}", *rest) for name, *rest in value._walk())  # pyright: ignore
            elif value is not None and "range" in field.metadata:
                yield field.name, value, field.metadata["range"]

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
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        for name, value in changes.items():
            head, _, rest = name.partition(".")
            if head not in values or (rest and not isinstance(values[head], Parameterised)):
                names = ", ".join(dict.fromkeys([*values, *self.parameters()]))
                raise ValueError(f"{type(self).__name__} has no {name!r}; choose from {names}")
            values[head] = values[head].replace(**{rest: value}) if rest else value
        return type(self)(**values)

    def __repr__(self) -> str:
        shown = (
            f"{field.name}={describe(value)}"
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"
