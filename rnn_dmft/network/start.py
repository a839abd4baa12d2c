"""Where a simulation starts, and how long it runs before learning does.

The warm-up forgets the draw, so an estimate of the steady state serves, and this one holds for any
activation, kinked or unbounded. At variance q the covariance qρ moves like a particle under the
force F(ρ) - ρ, with F = g² Σ a_k² ρ^k / q and a_k the Hermite coefficients of φ(√q z). The variance
grows for as long as the potential is higher at ρ = 1 than at the plateau, its other peak. A
held field B adds B²/q to F, and noise launches the particle from ρ = 1 at the speed D/q.
With a mean, the state comes from the stationary theory.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..model.model import Model
from ..model.terms.base import Moment
from ..numerics.arrays import epsilon, table
from ..theory.bulk import Bulk
from ..theory.census import census, runs_away
from ..theory.orbit_search import find_orbit
from ..theory.resolution import Resolution, default_tolerance

TERMS = 64
VARIANCES = 1e-12, 1e12
TRIED, REFINEMENTS = 33, 6


class Start(NamedTuple):
    """How the networks of a model begin.

    Attributes:
        variance, mean: of the x that is drawn.
        warm_up: the time from that draw to t = 0.
        least_speed: the mean square x' below which a network has come to a halt; inf for a model
            that is not chaotic.
        exists: false for the steady start of a network that grows without bound.
        several: true for the steady start of a network that has more than one state.
        unbounded: whether activity that is large enough is sure to grow for ever.
    """

    variance: Array
    mean: Array | float
    warm_up: Array
    least_speed: Array
    exists: Array
    several: Array
    unbounded: Array


def find_start(model: Model, size: int) -> Start:
    fixed = lax.stop_gradient(model)
    bulk, mean, several = Bulk.of(fixed, Resolution(default_tolerance())), 0.0, jnp.array(False)
    if model.has_mean:
        orbit = find_orbit(bulk, bulk.held)
        several, exists = orbit.status == "bistable", orbit.status != "diverged"
        variance, mean = jax.tree.map(jnp.nan_to_num, (orbit.variance, orbit.mean))
        rate, chaotic = (fixed.time_constant / orbit.decay_time) ** 2, orbit.chaotic & exists
    else:
        variance, chaotic, rate, exists = _steady_state(fixed)
        if not model.activation.sigmoidal and model.initial_variance is None:
            several = census(bulk, bulk.with_held(0)).several
    unbounded = jnp.array(False) if model.activation.sigmoidal else runs_away(bulk)
    least_speed = jnp.where(chaotic, 0.01 * variance * rate / fixed.time_constant**2, jnp.inf)
    if model.initial_variance is not None:
        anyway = jnp.array(True), jnp.array(False), unbounded
        return Start(model.initial_variance, 0.0, jnp.zeros(()), least_speed, *anyway)
    # The memory of the draw fades over the square of the decay time, in time constants.
    warm_up = jnp.where(variance > 0, fixed.time_constant * (20 + 4 / jnp.fmax(rate, 1 / size)), 0)
    return Start(variance, mean, warm_up, least_speed, exists, several, unbounded)


def least_variance(model: Model, start: Start, duration: Array) -> Array:
    """The mean square of x against which errors count, even while x is smaller."""
    model, variance, duration = lax.stop_gradient((model, start.variance, duration))
    if model.noise is not None:
        variance = jnp.maximum(variance, model.noise)
    if model.input is model.teacher_forcing is model.terms is model.bias is None:
        return variance

    def drive(time: Array) -> Array:
        target = model.signal.at(time)
        fields = model.field(Moment(time, jnp.zeros_like(target), target))
        return jnp.sum(fields**2) + model.bias_at(time) ** 2

    # A network at rest takes its scale from what will wake it.
    drives = jax.vmap(drive)(duration * np.linspace(0, 1, 65) ** 2)
    return jnp.where(variance > 0, variance, jnp.max(jnp.nan_to_num(drives)))


def _steady_state(model: Model) -> tuple[Array, Array, Array, Array]:
    """The least variance that does not grow, whether chaotic, (τ / decay time)², and if any."""
    points, hermite, rises, slopes = _tables()
    held, noise = jnp.sum(model.field_at_rest() ** 2), model.noise

    def refine(_: int, bracket: tuple[Array, ...]) -> tuple[Array, ...]:
        logs = bracket[0] + (bracket[1] - bracket[0]) * np.linspace(0, 1, TRIED)
        deviations = jnp.exp(logs / 2)[:, None]
        series = (model.gain / deviations * (model.activation(deviations * points) @ hermite)) ** 2
        series = series.at[:, 0].add(held * jnp.exp(-logs))
        # The margin keeps rounding from waking a network that is at rest at gain 1.
        force = series - (np.arange(TERMS) == 1) * (1 + 16 * epsilon())
        heights = -force @ rises  # the potential, less its value at ρ = 1
        if noise is not None:
            heights -= (noise / deviations**2) ** 2 / 2
        first = jnp.argmax(jnp.any(heights > 0, axis=1).at[-1].set(True))
        return logs[jnp.maximum(first - 1, 0)], logs[first], series[first], heights[first]

    bracket = *jnp.asarray(np.log(VARIANCES)), jnp.zeros(TERMS), jnp.zeros(rises.shape[1])
    _, high, series, heights = lax.fori_loop(0, REFINEMENTS, refine, bracket)
    exists = high < np.log(VARIANCES[1]) - 0.01
    active = exists & (high > np.log(VARIANCES[0]) + 0.01)
    rate = jnp.maximum(1 - series @ jnp.asarray(slopes)[jnp.argmax(heights)], 0)
    chaotic = active & (series @ np.arange(TERMS, dtype=float) > 1)
    if noise is not None:  # chaos then ends sooner, where the force at ρ = 1 changes sign
        chaotic &= (noise == 0) | (jnp.sum(series) > 1)
    return jnp.where(active, jnp.exp(high), 0), chaotic, rate, exists


@table
def _tables() -> tuple[np.ndarray, ...]:
    """Points z, the matrix from φ there to a_k, and ∫_ρ^1 and d/dρ of each ρ^k on a grid."""
    points, k = np.linspace(-10, 10, 321), np.arange(TERMS)
    weights = np.exp(-(points**2) / 2)
    norms = np.sqrt(np.cumprod(np.maximum(k, 1.0)))
    hermite = np.polynomial.hermite_e.hermevander(points, TERMS - 1) / norms
    rho = 1 - np.linspace(1, 0, 256, endpoint=False)[:, None] ** 2
    rises, slopes = (1 - rho ** (k + 1)) / (k + 1), k * rho ** np.maximum(k - 1, 0)
    return points, hermite * weights[:, None] / weights.sum(), rises.T, slopes
