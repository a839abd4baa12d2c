"""The static field under which a network is stationary at a given variance.

From the variance u, the covariance falls by a depth d onto its plateau. The orbit leaves at the
speed D and ends at rest on a hilltop of V, which fixes d, and then the field's variance b².
Without noise a stable network does not fall at all, and b² = u - g² E φ².
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..numerics.arrays import epsilon
from ..numerics.roots import interpolated_root
from .bulk import Bulk, depth_rule


class Fall(NamedTuple):
    """An orbit of a trial depth.

    Attributes:
        overshoot: rises with the depth, and is 0 at the true one.
        field: b², if the depth is the true one.
        misfit: what the field lacks at any other depth, where the sum is a bound from below.
        third: d V''' at the nodes.
        kick: (D / d)².
    """

    overshoot: Array
    field: Array
    misfit: Array
    third: Array
    kick: Array

    @staticmethod
    def of(bulk: Bulk, variance: Array, mean: Array | None) -> Callable[[Array], "Fall"]:
        """The fall as a function of log(d / u)."""
        (theta, weights), found = depth_rule(), bulk.activation.moments(variance, mean)
        curvature = bulk.phi.kernel_curvature(variance, mean)
        excess = bulk.gain**2 * found.square_slope - 1

        def fall(log_depth: Array) -> Fall:
            depth = variance * jnp.exp(log_depth)
            third = bulk.gain**2 * depth * curvature(depth * (1 - theta))
            kick = jnp.zeros(()) if bulk.noise is None else (bulk.noise / depth) ** 2
            pull = third @ (weights * theta * (2 - theta))
            # The condition is pull = excess + kick. In logarithms it is close to a straight line.
            sides = jnp.stack([pull, kick]) + jnp.where(excess > 0, *np.eye(2)[::-1]) * abs(excess)
            overshoot = -jnp.diff(jnp.log(jnp.maximum(sides, 0) + epsilon() ** 2))[0]
            # With the excess taken from that condition, nothing cancels near gain 1.
            field = bulk.gain**2 * found.surplus - variance * (pull - kick)
            field += depth * (third @ (weights * theta * (1 - theta)) - kick)
            misfit = (variance - depth / 2) * (pull - kick - excess)
            return Fall(overshoot, field, misfit, third, kick)

        return fall

    @property
    def gap(self) -> Array:
        """-V''(Δ∞)."""
        theta, weights = depth_rule()
        return self.third @ (weights * (1 - theta) ** 2) + self.kick

    @property
    def chaotic(self) -> Array:
        """Whether the orbit starts by speeding up."""
        theta, weights = depth_rule()
        return self.third @ (weights * theta * (1 - theta)) > self.kick


def frozen_field(bulk: Bulk, variance: Array, mean: Array | None) -> Array:
    return variance - bulk.gain**2 * bulk.activation.mean_square(variance, mean)


class Balance(NamedTuple):
    """The state of one variance, and the b² that holds it. `excess` is g² E φ'² - 1."""

    static_variance: Array
    mean: Array | None
    log_depth: Array
    falls: Array
    chaotic: Array
    excess: Array


def balance(bulk: Bulk, variance: Array, rival: Array) -> Balance:
    """A variance that is too small for any field gets a negative b². This has no derivative."""
    mean = bulk.mean(variance, rival)
    fall = Fall.of(bulk, variance, mean)
    excess = bulk.gain**2 * bulk.activation.mean_square_slope(variance, mean) - 1
    if bulk.noise is None:
        falls, lowest = excess > 8 * epsilon(), 2 * np.log(epsilon())
    else:
        falls, lowest = jnp.array(True), jnp.minimum(jnp.log(bulk.noise / variance) - 1, 0)
    lowest = jnp.where(falls, lowest, 0.0)
    log_depth = interpolated_root(lambda x: fall(x).overshoot, lowest, jnp.zeros(()), 1.0)
    found = fall(log_depth)
    needed = found.field + jnp.where(log_depth == 0, found.misfit, 0)
    needed = jnp.where(falls, needed, frozen_field(bulk, variance, mean))
    return Balance(needed, mean, log_depth, falls, falls & found.chaotic, excess)
