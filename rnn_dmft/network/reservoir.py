"""One finite network, as a vector field."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ..checks import FINITE, as_array, as_count, as_key, require_memory
from ..model.model import Model, as_model


class NetworkState(eqx.Module):
    """x, the readout v of shape (size, outputs), and the learning rule's own memory."""

    x: Array
    readout: Array
    memory: Any = None


class Reservoir(eqx.Module):
    """The network of a `Model`, with its learning rule, as a vector field for diffrax.

        reservoir = rd.Reservoir(model, size=500, key=key)
        diffrax.diffeqsolve(diffrax.ODETerm(reservoir), ..., y0=reservoir.init(key))

    Args:
        model: gain, target, rule and the rest.
        size, key: the number of units, and the key that draws whichever matrices are not given.
        connectivity: J, without the gain: its entries have variance 1 / size.
        feedback: u, of shape (size,) or (size, outputs), without the feedback scale.

    Attributes:
        signs: a factor of ±1 on each row of J. It lets an ensemble share one matrix.
    """

    model: Model
    connectivity: Array
    feedback: Array
    signs: Array

    def __init__(
        self,
        model: Model,
        size: int | None = None,
        key: Array | None = None,
        *,
        connectivity: ArrayLike | None = None,
        feedback: ArrayLike | None = None,
    ) -> None:
        self.model = as_model(model)
        outputs = math.prod(model.signal.shape)
        if connectivity is None:
            size = as_count("size", size)
            require_memory(f"a network of {size:,} units", size**2, "choose a smaller size")
            self.connectivity = random_matrix(jax.random.fold_in(as_key(key), 0), size)
        else:
            self.connectivity = as_array("connectivity", connectivity, FINITE, (2,))
            size = size or len(self.connectivity)
            if self.connectivity.shape != (size, size):
                raise ValueError(
                    f"connectivity must have shape {(size, size)}, got {self.connectivity.shape}"
                )
        if feedback is None:
            feedback = jax.random.normal(jax.random.fold_in(as_key(key), 1), (size, outputs))
        weights = as_array("feedback", feedback, FINITE, (1, 2))
        self.feedback = weights.reshape(len(weights), -1)
        if self.feedback.shape != (size, outputs):
            raise ValueError(f"feedback must have shape {(size, outputs)}, got {weights.shape}")
        self.signs = jnp.ones(size)

    @property
    def size(self) -> int:
        return self.connectivity.shape[-1]

    def init(self, key: Array | None = None, *, x: ArrayLike | None = None) -> NetworkState:
        """An untrained state, at `x` or drawn with the model's initial variance (or with 1).

        For the steady start, integrate from here with `args=False` until the draw is forgotten.
        """
        if x is None:
            variance = 1 if self.model.initial_variance is None else self.model.initial_variance
            x = jnp.sqrt(variance) * jax.random.normal(
                jax.random.fold_in(as_key(key), 2), (self.size,)
            )
        x = as_array("x", x, FINITE, (1,))
        if len(x) != self.size:
            raise ValueError(f"x must have {self.size} entries, got {len(x)}")
        memory = self.model.rule.network_memory(self.size)
        return NetworkState(x, jnp.zeros_like(self.feedback), memory)

    def output(self, state: NetworkState) -> Array:
        """ŷ = v · φ(x) / N, shaped like the target."""
        output = self.model.activation(state.x) @ state.readout / self.size
        return output.reshape(self.model.signal.shape)

    def velocity(self, x: Array, output: Array) -> Array:
        """x' for a given output."""
        model = self.model
        # Under vmap XLA would swap the factors to save a transpose, which is slower on a CPU.
        recurrent = self.signs * lax.optimization_barrier(self.connectivity @ model.activation(x))
        returned = self.feedback @ jnp.atleast_1d(output)
        return (model.gain * recurrent + model.feedback_scale * returned - x) / model.time_constant

    def __call__(self, t: Any, state: NetworkState, args: Any = None) -> NetworkState:
        """The time derivative of the state. `args=False` turns learning off."""
        model, output = self.model, self.output(state)
        activity = model.activation(state.x)
        direction, memory = model.rule.network_direction(
            state.memory, activity, model.learning_rate
        )
        error = model.signal(jnp.asarray(t, output.dtype)) - output
        readout = jnp.outer(direction, error) - model.weight_decay * state.readout
        learning = model.is_learning(t) & (True if args is None else args)
        changes = jax.tree.map(lambda change: jnp.where(learning, change, 0), (readout, memory))
        return NetworkState(self.velocity(state.x, output), *changes)


@functools.partial(jax.jit, static_argnums=1)
def random_matrix(key: Array, size: int) -> Array:
    """Entries of variance 1 / size, drawn a few rows at a time so that no second copy is held."""

    def row(key: Array) -> Array:
        return jax.random.normal(key, (size,)) / math.sqrt(size)

    # Rows left over from the last batch would be joined on by a copy.
    batch = max(count for count in range(1, 129) if size % count == 0)
    return lax.map(row, jax.random.split(key, size), batch_size=batch)
