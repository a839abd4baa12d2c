"""The state of the network at constant output."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ..checks import FINITE, NUMBER, as_array
from ..model.model import Model
from ..numerics.arrays import epsilon, norm, tiny
from ..numerics.collocation import legendre_sum
from ..numerics.compiling import compiled
from ..numerics.roots import bracketed_root
from ..results import Columns, Result, scalars, with_means
from ..status import Status
from .bulk import Bulk, static_coverage
from .driver import attempt, masked
from .lyapunov import ground_energy
from .orbit import Orbit, tables
from .orbit_search import find_orbit
from .resolution import Resolution, default_tolerance


class Stationary(Result):
    """A stationary state, chaotic or frozen.

    Attributes:
        output: |ŷ|, the size of the constant output.
        variance: Δ₀, the variance of x.
        plateau: Δ∞, the part of it that is static. At a fixed point that is all of it.
        mean, mean_rate: E x and E φ.
        stability: g² E φ'², above 1 in chaos. With noise it passes 1 before chaos sets in.
        lyapunov: the largest Lyapunov exponent of the bulk of the network.
        decay_time: τ / √(-V''(Δ∞)). In chaos, Δ - Δ∞ falls by e over it at long lags. It
            diverges on both sides of the transition.
        well, hilltop: the covariances at which the potential has its minimum and the maximum
            that the orbit ends on. They merge at the transition; past it both are the variance.
    """

    model: Model
    output: Array
    variance: Array
    plateau: Array
    stability: Array
    lyapunov: Array
    decay_time: Array
    well: Array
    mean: Array
    mean_rate: Array
    status: Status
    orbit: Orbit
    resolution: Resolution = eqx.field(static=True)

    @property
    def chaotic(self) -> Array:
        return self.orbit.chaotic

    @property
    def hilltop(self) -> Array:
        return self.plateau

    def autocovariance(self, lags: ArrayLike) -> Array:
        """Δ(τ) = E x(t) x(t + τ)."""
        return _autocovariance(self._single(), as_array("lags", lags, NUMBER, None))

    def autocorrelation(self, lags: ArrayLike) -> Array:
        """C(τ) = E φ(x(t)) φ(x(t + τ))."""
        return _correlation(self, self.autocovariance(lags))

    def potential(self, covariances: ArrayLike) -> Array:
        """V(Δ) - V(0), where Δ'' = -V'(Δ). It is NaN where |Δ| exceeds the variance."""
        return _potential(self._single(), as_array("covariances", covariances, FINITE, None))

    def _single(self) -> "Stationary":
        if shape := self.variance.shape:
            raise ValueError(f"this is a batch of states, of shape {shape}; use jax.vmap on it")
        return self

    def columns(self) -> Columns:
        names = "variance", "plateau", "stability", "lyapunov", "decay_time", "well"
        return scalars(self, *with_means(self.model, names))

    def _summary(self) -> dict[str, object]:
        names = with_means(self.model, ("output", "variance", "plateau", "lyapunov"))
        return {name: getattr(self, name) for name in names}


def stationary(model: Model, output: ArrayLike = 0.0, throw: bool = True) -> Stationary:
    """The state that the network settles in while its output is held at `output`.

    The target and the learning do not matter. A vector is several outputs of one network; use
    `jax.vmap` for many states. It fails as `bistable` if several states coexist, and as `diverged`
    if there is none. At gain 1.3 and output 0 the variance is 0.3931662 and the Lyapunov exponent
    0.0224238.
    """
    output = jnp.atleast_1d(as_array("output", output, FINITE, (0, 1)))
    return attempt(_stationary, model, throw, output)


@partial(compiled, static_argnums=1)
def _stationary(model: Model, resolution: Resolution, output: Array) -> Stationary:
    bulk = Bulk.of(model, resolution)
    orbit = find_orbit(bulk, bulk.with_held(model.feedback_scale**2 * jnp.sum(output**2)))
    law = orbit.variance, orbit.mean
    unresolved = orbit.falls & (bulk.phi.kernel_error(*law) > default_tolerance())
    status = Status.first(invalid=~jnp.all(jnp.isfinite(output))).then(static_coverage(model))
    status = status.then(orbit.status).then(Status.first(activation_unresolved=unresolved))

    energy = ground_energy(orbit) * (model.time_constant / orbit.decay_time) ** 2
    energy = jnp.where(orbit.falls, energy, 0)
    flat = orbit.square_slope == 0  # as for silent rectifiers
    slope = jnp.where(flat, 0, jnp.sqrt(jnp.where(flat, 1, orbit.square_slope)))
    lyapunov = jnp.where(
        orbit.falls,
        -energy / (1 + jnp.sqrt(jnp.maximum(1 - energy, tiny()))),
        model.gain * slope - 1,
    )

    force = tables().series @ (1 - tables().mean @ orbit.third)  # -V'(θ) / θ
    bottom = bracketed_root(lambda x: legendre_sum(force, x), jnp.zeros(()), jnp.ones(()))
    bottom = jnp.where(legendre_sum(force, jnp.zeros(())) < 0, bottom, 0)  # noise can outrun it
    well = orbit.variance - (orbit.variance - orbit.plateau) * bottom**2
    stability = model.gain**2 * orbit.square_slope
    values = orbit.variance, orbit.plateau, stability, lyapunov / model.time_constant
    means = jnp.zeros(()) if orbit.mean is None else orbit.mean, bulk.phi.mean(*law)
    values = masked(status, (*values, orbit.decay_time, well, *means), (model, output))
    return Stationary(model, norm(output), *values, status, orbit, resolution)


@compiled
def _autocovariance(state: Stationary, lags: Array) -> Array:
    return masked(state.status, state.orbit.autocovariance(lags), state.model)


@compiled
def _correlation(state: Stationary, covariance: Array) -> Array:
    phi, law = state.resolution.phi(state.model.phi), (state.variance, state.orbit.mean)
    variance, mean = jax.tree.map(lambda x: x.reshape((1,) * covariance.ndim), law)
    moving = phi.kernel(covariance, variance, variance, mean, mean)
    return jnp.where(state.orbit.falls, moving, phi.mean_square(*law))


@compiled
def _potential(state: Stationary, covariance: Array) -> Array:
    """Taylor's formula about Δ = 0, with the remainder as an integral of V'''."""
    model, variance = state.model, jnp.maximum(state.variance, tiny() ** 0.25)
    theta, weights = tables().theta, tables().weights
    found = model.activation.moments(variance, state.orbit.mean)
    static = (
        Bulk.of(model, state.resolution).with_held((model.feedback_scale * state.output) ** 2)
        + (model.gain * found.mean) ** 2
    )
    curvature = state.resolution.phi(model.phi).kernel_curvature(variance, state.orbit.mean)
    third = curvature(variance - covariance[..., None] * theta)
    remainder = model.gain**2 * covariance * (third @ (weights * (1 - theta) ** 2))
    bend = (model.gain * found.mean_slope) ** 2 - 1 + remainder
    inside = jnp.abs(covariance) <= state.variance * (1 + 1e-6 + 8 * epsilon())
    return jnp.where(inside, covariance * (static + covariance * bend / 2), jnp.nan)
