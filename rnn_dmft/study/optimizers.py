"""The steps of an optax optimizer on a loss that only the host can evaluate."""

from collections.abc import Callable
from typing import Any

import jax
import jax.core
import numpy as np
import optax

from ..numerics.compiling import compiled
from .calls import Values

Loss = Callable[[Values], tuple[Any, Values]]


class _NeedsLoss(Exception):
    """The optimizer evaluates the loss itself, as in a line search."""


class Stepper:
    """Gives an optimizer's updates, from a loss that takes a point to its value and gradient."""

    def __init__(self, optimizer: optax.GradientTransformation, loss: Loss) -> None:
        self.optimizer, self.loss, self.searches = optimizer, loss, False

    def init(self, point: Values) -> Any:
        return _compiled_init(self.optimizer, point)

    def update(self, state: Any, point: Values, value: Any, gradient: Values) -> tuple[Values, Any]:
        arguments = self.optimizer, state, point, value, gradient
        if not self.searches:
            try:
                return _compiled_update(*arguments)
            except _NeedsLoss:
                self.searches = True
        with jax.disable_jit():  # its loops then run on the host, and the loss is never traced
            return _update(*arguments, loss=_differentiable(self.loss))


def _refuse(_: Values) -> None:
    raise _NeedsLoss


def _update(
    optimizer: Any, state: Any, point: Values, value: Any, gradient: Values, loss: Any = _refuse
) -> tuple[Any, Any]:
    update = optax.with_extra_args_support(optimizer).update
    return update(gradient, state, point, value=value, grad=gradient, value_fn=loss)


_compiled_init = compiled(lambda optimizer, point: optimizer.init(point), static_argnums=0)
_compiled_update = compiled(_update, static_argnums=0)


def _differentiable(loss: Loss) -> Callable[[Values], Any]:
    def plainly(point: Values) -> Any:
        with jax.disable_jit(False), jax.core.eval_context():
            return jax.device_put(loss(jax.tree.map(np.asarray, point)))

    value = jax.custom_jvp(lambda point: plainly(point)[0])

    @value.defjvp
    def _(primals: tuple[Values], tangents: tuple[Values]) -> tuple[Any, Any]:
        result, gradient = plainly(*primals)
        return result, optax.tree.vdot(gradient, *tangents)

    return value
