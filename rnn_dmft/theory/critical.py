"""The feedback, the feedback scale and the gain at which chaos ends."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from ..model.model import Model, as_model
from ..numerics.arrays import altered, norm, ratio, select
from ..numerics.compiling import compiled
from ..numerics.roots import bracketed_root
from ..status import Status
from .bulk import VARIANCES, Bulk, static_coverage
from .census import census
from .driver import Answer, attempt, masked
from .fall import frozen_field
from .resolution import Resolution, default_tolerance
from .threshold import critical_field, is_unresolved, onset, threshold


def critical_feedback(model: Model, throw: bool = True) -> Array:
    """ŷ_c, the size of the output at which chaos ends.

    It is 0.195822866873 at gain 1.3, and near gain 1 it is (2/√3)(g - 1)^(3/2) / σ. It is 0 for a
    network that is not chaotic, and `inf` if no feedback can end its chaos.
    """
    return attempt(_critical_ratio, model, throw, as_model(model).feedback_scale).value


def critical_feedback_scale(model: Model, throw: bool = True) -> Array:
    """σ_c, the feedback scale above which a network that has learned its target is frozen."""
    target = as_model(model).constant_target("critical_feedback_scale")
    return attempt(_critical_ratio, model, throw, target).value


def critical_gain(model: Model, throw: bool = True) -> Array:
    """The largest gain that the model's target can freeze: 1.855589101 for σŷ* = 1.

    The model's own gain is not used. With a target of 0 this is the onset of chaos: 1.475568 at a
    noise variance of 0.125, and √2 for rectified units with inhibition and a positive bias.
    """
    target = as_model(model).constant_target("critical_gain")
    return attempt(_critical_gain, model, throw, target).value


@partial(compiled, static_argnums=1)
def _critical_ratio(model: Model, resolution: Resolution, divisor: Array) -> Answer:
    bulk = Bulk.of(model, resolution)
    field, status = critical_field(bulk, threshold(bulk))
    status = static_coverage(model).then(status)
    return Answer(masked(status, ratio(field, norm(jnp.atleast_1d(divisor))), model), status)


@partial(compiled, static_argnums=1)
def _critical_gain(model: Model, resolution: Resolution, target: Array) -> Answer:
    bulk, grid = Bulk.of(model, resolution), jnp.asarray(VARIANCES)
    static_variance = bulk.with_held(model.feedback_scale**2 * jnp.sum(target**2))

    def balance(variance: Array) -> Array:
        return onset(bulk, variance).static_variance - static_variance

    below = (balance(grid) <= 0).at[0].set(True)
    last = jnp.max(jnp.where(below, jnp.arange(len(grid)), 0))
    # Unbounded units may never be chaotic. Then the limit is where their variance diverges.
    endless = below[-1]
    low, high = (jnp.where(endless, 1.0, grid[index]) for index in (last, last + 1))
    variance = bracketed_root(balance, low, high)
    # Without feedback an odd activation has its threshold at rest, a root of third order.
    if bulk.noise is None and bulk.bias is None:
        variance = jnp.where((static_variance == 0) & (last == 0), 0, variance)
    gain = jax.lax.rsqrt(onset(bulk, variance).softness)
    unresolved = (endless & bulk.activation.saturates()) | is_unresolved(bulk, variance)
    status = static_coverage(model).then(Status.first(activation_unresolved=unresolved))
    if not bulk.activation.sigmoidal:
        unit, huge = altered(bulk, gain=jnp.ones(())), jnp.where(endless, 1e18, variance)
        limit = jax.lax.rsqrt(1 - frozen_field(unit, huge, bulk.mean(huge)) / huge + ~endless)
        gain = jnp.where(endless, limit, gain)
        # Without a field, rectifiers under a negative bias are silent whatever the gain.
        rest = bulk.rest
        silent = (rest < 0) & (bulk.activation(rest) == 0) & (bulk.activation.slope(rest) == 0)
        silent &= (static_variance == 0) & (bulk.noise is None)
        status = status.then(select(silent, Status.first(), _confirm(bulk, gain, static_variance)))
        gain = jnp.where(silent, jnp.inf, gain)
    return Answer(masked(status, gain, model), status)


def _confirm(bulk: Bulk, gain: Array, static_variance: Array) -> Status:
    """Whether a single calm state lasts up to this gain, and no further."""
    gains = gain * (1 + default_tolerance() ** 0.7 * jnp.array([-1, 1]))
    states = jax.vmap(lambda gain: census(altered(bulk, gain=gain), static_variance))(gains)
    calm = states.exists & ~states.chaotic
    return Status.first(bistable=states.several[0], no_onset=~calm[0] | calm[1])
