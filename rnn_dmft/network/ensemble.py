"""Many networks as one system of equations, with their tangent dynamics."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..model.model import Model
from ..numerics.arrays import altered
from .reservoir import NetworkState, Reservoir

OWN = "feedback", "input_weights", "signs"


class Trial(NamedTuple):
    """A network's state, a tangent vector of unit size, and the log of how much that has grown."""

    state: NetworkState
    tangent: Array | None
    growth: Array | None


class Observation(NamedTuple):
    """What is saved of each trial at each time."""

    output: Array
    variance: Array
    stability: Array
    mean: Array
    mean_rate: Array
    growth: Array | None
    x: Array | None


def centred(model: Model, x: Array) -> Array:
    """x less its mean over the units. Where that is 0 in theory, taking it out would add a bias."""
    return x - jnp.mean(x, axis=-1, keepdims=True) if model.has_mean else x


class Ensemble(eqx.Module):
    """Trials that share one matrix J, or have one each.

    When shared, trial r is coupled by D_r J with D_r a diagonal of random signs. Each D_r J is
    exactly a Gaussian matrix, yet all trials step with one matrix product, which reads J once.

    Attributes:
        networks: a `Reservoir` whose weights and signs have a first axis of trials.
        closed_loop: whether a perturbation also passes through the readout.
    """

    networks: Reservoir
    closed_loop: bool = eqx.field(static=True)

    @staticmethod
    def of(model: Model, connectivity: Array, own: dict[str, Any], closed_loop: bool) -> "Ensemble":
        """`own` holds the arrays that differ from trial to trial, by their names in `OWN`."""
        rows = jax.tree.map(lambda x: np.zeros((1, x.shape[-1])), own | {"signs": None})
        unit = Reservoir(
            model,
            connectivity=np.zeros((1, 1)),
            feedback=rows["feedback"],
            input_weights=rows["input_weights"],
        )
        return Ensemble(altered(unit, connectivity=connectivity, **own), closed_loop)

    @property
    def model(self) -> Model:
        return self.networks.model

    def map(self, function: Callable[..., Any], *per_trial: Any) -> Any:
        """`function(reservoir, *arguments)` for every trial."""
        networks = self.networks
        arrays = {name: getattr(networks, name) for name in OWN}
        if networks.connectivity.ndim == 3:
            arrays["connectivity"] = networks.connectivity
        return jax.vmap(lambda own, *rest: function(altered(networks, **own), *rest))(
            arrays, *per_trial
        )

    def member(self, index: int) -> Reservoir:
        """One trial's network, with its signs in its matrix, so that its arrays say all of it."""
        networks = self.networks
        matrix, signs = networks.connectivity, networks.signs[index]
        return altered(
            networks,
            connectivity=signs[:, None] * (matrix[index] if matrix.ndim == 3 else matrix),
            feedback=networks.feedback[index],
            input_weights=jax.tree.map(lambda x: x[index], networks.input_weights),
            signs=jnp.ones_like(signs),
        )

    def observe(self, trials: Trial, keep_states: bool) -> Observation:
        model, x = self.model, trials.state.x
        stability = model.gain**2 * jnp.mean(model.activation.slope(x) ** 2, axis=-1)
        output, kept = self.map(Reservoir.output, trials.state), x if keep_states else None
        variance = jnp.mean(centred(model, x) ** 2, axis=-1)
        means = jnp.mean(x, axis=-1), jnp.mean(model.activation(x), axis=-1)
        return Observation(output, variance, stability, *means, trials.growth, kept)

    def residuals(self, time: Array, trials: Trial) -> Array:
        """ŷ* - ŷ, of shape (trials, outputs)."""
        output = self.map(Reservoir.output, trials.state)
        return self.model.signal.at(time) - output.reshape(len(output), -1)

    def activity(self, trials: Trial) -> Array:
        """The largest mean of x² + φ² in any trial."""
        model, x = jax.lax.stop_gradient((self.model, trials.state.x))
        return jnp.max(jnp.mean(x**2 + model.activation(x) ** 2, axis=-1))

    def __call__(self, t: Any, trials: Trial, learning: Array) -> Trial:
        def derivative(reservoir: Reservoir, trial: Trial) -> Trial:
            state, tangent, _ = trial
            if tangent is None:
                return Trial(reservoir(t, state, learning), None, None)

            def velocity(x: Array) -> Array:
                seen = NetworkState(x, state.readout) if self.closed_loop else state
                return reservoir.velocity(x, reservoir.output(seen), t, learning)

            # Taking out the growth as it happens keeps the tangent at unit size.
            stretched = jax.jvp(velocity, (state.x,), (tangent,))[1]
            rate = (tangent @ stretched) / (tangent @ tangent)
            return Trial(reservoir(t, state, learning), stretched - rate * tangent, rate)

        return self.map(derivative, trials)
