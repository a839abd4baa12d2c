"""One finite network, as a vector field."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ..checks import FINITE, as_array, as_count, as_key, require_memory
from ..model.model import Model, as_model
from ..model.terms.base import Moment
from ..numerics.arrays import full_precision, working_dtype
from ..numerics.compiling import compiled
from .noise import NoiseTerm

BATCH, SLAB = 2**19, 16  # entries of J drawn at once, and such batches in one compiled call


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
        input_weights: w, of shape (size,) or (size, channels): a column for each channel of the
            input, then for each of the fields of your own terms. None if there are none.

    Attributes:
        signs: a factor of ±1 on each row of J. Only inside an ensemble, whose trials share one
            matrix, are they not all 1.
    """

    model: Model
    connectivity: Array
    feedback: Array
    input_weights: Array | None
    signs: Array

    def __init__(
        self,
        model: Model,
        size: int | None = None,
        key: Array | None = None,
        *,
        connectivity: ArrayLike | None = None,
        feedback: ArrayLike | None = None,
        input_weights: ArrayLike | None = None,
    ) -> None:
        self.model = as_model(model)
        outputs = math.prod(model.signal.shape)
        if connectivity is None:
            size = as_count("size", size)
            require_memory(f"a network of {size:,} units", size**2, "choose a smaller size")
            self.connectivity = random_matrices(jax.random.fold_in(as_key(key), 0), size)
        else:
            self.connectivity = as_array("connectivity", connectivity, FINITE, (2,))
            size = size or len(self.connectivity)
            if self.connectivity.shape != (size, size):
                raise ValueError(
                    f"connectivity must have shape {(size, size)}, got {self.connectivity.shape}"
                )
        self.feedback = _weights("feedback", feedback, (size, outputs), key, 1)
        self.input_weights = None
        if channels := input_channels(model):
            self.input_weights = _weights("input_weights", input_weights, (size, channels), key, 3)
        elif input_weights is not None:
            raise ValueError("input_weights is given, but the model has no input; set its input=")
        self.signs = jax.device_put(np.ones(size, working_dtype()))

    @property
    def size(self) -> int:
        return self.connectivity.shape[-1]

    @property
    def noise_amplitude(self) -> Array:
        """√(2 D / τ), the factor of dW in dx; 0 without noise."""
        noise = self.model.noise
        return jnp.sqrt(0 if noise is None else 2 * noise) / jnp.sqrt(self.model.time_constant)

    def noise_term(self, brownian: Any) -> NoiseTerm:
        """The diffrax term of the noise, for a Brownian path of shape (size,)."""
        return NoiseTerm(self.noise_amplitude, brownian)

    def init(self, key: Array | None = None, *, x: ArrayLike | None = None) -> NetworkState:
        """An untrained state, at `x` or drawn with the model's initial variance (or with 1).

        For the steady start, integrate from here with `args=False`, at negative times, until the
        draw is forgotten.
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

    @full_precision
    def output(self, state: NetworkState) -> Array:
        """ŷ = v · φ(x) / N, shaped like the target."""
        output = self.model.activation(state.x) @ state.readout / self.size
        return output.reshape(self.model.signal.shape)

    @full_precision
    def velocity(self, x: Array, output: Array, t: Any = 0.0, learning: Any = True) -> Array:
        """x' for a given output, without the noise. Before t = 0 input and bias are held."""
        model, t, output = self.model, jnp.asarray(t, x.dtype), jnp.atleast_1d(output)
        t = jnp.where(t < 0, 0, t)
        # With no teacher the output stands in for the target, so nothing is forced.
        field = model.field(Moment(t, output, jnp.where(learning, model.signal.at(t), output)))
        current = self.feedback @ field[: len(output)]
        if self.input_weights is not None:
            current += self.input_weights @ field[len(output) :]
        activity = model.activation(x)
        if model.has_mean:
            current += model.bias_at(t) + model.coupling * jnp.mean(activity)
        # Under vmap XLA would swap the factors to save a transpose, which is slower on a CPU.
        recurrent = self.signs * lax.optimization_barrier(self.connectivity @ activity)
        return (model.gain * recurrent + current - x) / model.time_constant

    @full_precision
    def __call__(self, t: Any, state: NetworkState, args: Any = None) -> NetworkState:
        """The time derivative of the state. `args=False` turns learning and forcing off."""
        model, output, t = self.model, self.output(state), jnp.asarray(t, state.x.dtype)
        activity = model.activation(state.x)
        direction, memory = model.rule.network_direction(
            state.memory, activity, model.learning_rate
        )
        readout = (
            jnp.outer(direction, model.signal(t) - output) - model.weight_decay * state.readout
        )
        learning = True if args is None else args
        pace = jnp.where(learning, model.pace(t) * learning, 0)
        changes = jax.tree.map(lambda rate: jnp.where(pace == 0, 0, rate) * pace, (readout, memory))
        return NetworkState(self.velocity(state.x, output, t, learning), *changes)


def input_channels(model: Model) -> int:
    """How many random fields a model has beside its feedback."""
    if model.input is None and model.terms is None:
        return 0
    return _field_at_rest.eval_shape(model).size - math.prod(model.signal.shape)


_field_at_rest = jax.jit(Model.field_at_rest)


def _weights(name: str, given: Any, shape: tuple[int, int], key: Any, stream: int) -> Array:
    if given is None:
        given = jax.random.normal(jax.random.fold_in(as_key(key), stream), shape)
    given = as_array(name, given, FINITE, (1, 2))
    if (weights := given.reshape(len(given), -1)).shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {given.shape}")
    return weights


def random_matrices(key: Array, size: int, count: int | None = None) -> Array:
    """One matrix, or `count` of them, with entries of variance 1 / size.

    They are filled in place, a slab at a time, so no second copy is held and Ctrl-C is heard.
    """
    matrices, rows = None, size * (count or 1)
    batch = min(rows, max(1, BATCH // size))
    batches = math.ceil(rows / batch)
    for first in range(0, batches, SLAB):
        span = np.int32(first), np.int32(min(first + SLAB, batches))
        matrices = jax.block_until_ready(_fill(matrices, key, span, size, count, batch))
    assert matrices is not None
    return matrices


@functools.partial(compiled, static_argnums=(3, 4, 5), donate_argnums=0)
def _fill(
    matrices: Array | None, key: Array, span: Any, size: int, count: int | None, batch: int
) -> Array:
    split = functools.partial(jax.random.split, num=size)
    keys = split(key) if count is None else jax.vmap(split)(jax.random.split(key, count))
    keys = keys.reshape(-1, *key.shape)

    def draw(index: Array, rows: Array) -> Array:
        # The last batch is moved back to fit, and draws some rows again.
        some = lax.dynamic_slice_in_dim(keys, index * batch, batch)
        new = jax.vmap(lambda key: jax.random.normal(key, (size,)) / math.sqrt(size))(some)
        return lax.dynamic_update_slice_in_dim(rows, new, index * batch, 0)

    rows = jnp.zeros((len(keys), size)) if matrices is None else matrices.reshape(-1, size)
    rows = lax.fori_loop(span[0], span[1], draw, rows)
    return rows if count is None else rows.reshape(count, size, size)
