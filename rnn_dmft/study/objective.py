"""A number that depends on some parameters, as `find` and `fit` need it."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..checks import as_numbers
from ..model.model import Model
from ..numerics.arrays import altered, working_dtype
from ..status import ANSWERS
from .calls import INVALID, SILENT, Function, Heard, Values, is_invalid_input, listen, untraceable
from .selection import as_function


class Objective(Function):
    """Its plain calls give the number, a derivative and a status code, all on the host.

    Only the named parameters carry derivatives, and the solvers' compiled programs are reused.
    """

    def __init__(self, role: str, function: Any, model: Model, names: Iterable[str]) -> None:
        examples = {name: model.parameters()[name] for name in names}
        super().__init__(partial(_number, role, as_function(function, role)), model, examples)
        self.ranges, self.has_run = model.ranges(), False

    def with_slope(self, values: Values) -> tuple[Any, Any, Any]:
        """In forward mode, for one parameter."""
        return self._plainly(partial(slope_of, self._at), values, np.nan)

    def with_gradient(self, values: Values) -> tuple[Any, Any, Any]:
        def reverse(values: Values) -> tuple[Array, Values, Heard]:
            (value, heard), gradient = jax.value_and_grad(self._at, has_aux=True)(values)
            return value, gradient, heard

        return self._plainly(reverse, values, {name: np.nan * x for name, x in values.items()})

    def _at(self, values: Values) -> tuple[Array, Heard]:
        if any("." in name for name in values):
            return self.call(self.model.replace(**values))
        return self.call(altered(self.model, **values))  # `replace` would check them again

    def _plainly(self, differentiate: Callable, values: Values, nothing: Any) -> tuple[Any, ...]:
        try:
            for name, x in values.items():
                as_numbers(name, x, self.ranges[name], None)
            values = jax.device_put(values)
            value, derivative, heard = jax.tree.map(np.asarray, differentiate(values))
            if not np.isfinite(value) and heard.worst == SILENT and self.hides_verdicts:
                with jax.disable_jit():
                    value, derivative, heard = jax.tree.map(np.asarray, differentiate(values))
        except jax.errors.JAXTypeError as error:
            raise untraceable() from error
        except Exception as error:
            if not is_invalid_input(error) or not (self.has_run or self.traced):
                raise
            value, derivative, heard = np.nan, nothing, Heard(INVALID, INVALID)
        self.has_run = True
        status = heard.status(np.isnan(value), np.isinf(value))
        value = np.where(status < ANSWERS, value, np.nan)
        value, derivative = jax.tree.map(
            lambda x: np.asarray(x, working_dtype()), (value, derivative)
        )
        return value, derivative, status.astype(np.int32)


def slope_of(function: Callable, values: Values) -> tuple[Array, Array, Heard]:
    ones = {name: np.ones((), working_dtype()) for name in values}
    return jax.jvp(function, (values,), (ones,), has_aux=True)


def _number(role: str, function: Callable[[Model], Any], model: Model) -> tuple[Array, Heard]:
    result, heard = listen(function, model)
    if (
        not isinstance(result, jax.Array | np.ndarray | np.number | float | int)
        or np.size(result) != 1
    ):
        found = f"shape {np.shape(result)}" if eqx.is_array(result) else type(result).__name__
        raise TypeError(f"{role} must return one number, got {found}")
    return jnp.asarray(result, float).reshape(()), heard
