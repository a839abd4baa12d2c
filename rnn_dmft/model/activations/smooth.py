"""Any smooth function, through its full Mehler series."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...checks import as_count
from ...numerics.arrays import is_double, table
from ..functions import Traced
from .base import Activation

GROUP = 16  # terms per loop iteration
MOST_TERMS = 8192


class Smooth(Activation):
    """An activation given as an elementwise JAX function, odd or not.

    C = Σ_k a_k(Δ_tt) a_k(Δ_ss) ρ^k, with a_k(Δ) = E φ(m + √Δ z) He_k(z) / √k!. `Model` wraps a
    plain function in this class. For a function that bends like tanh, `terms` must be about 25
    times the largest variance. A call outside `jit` and `vmap` lengthens the series as needed.
    """

    function: Traced | Activation
    terms: int = eqx.field(static=True)

    def __init__(self, function: Callable, terms: int = 256) -> None:
        ready = isinstance(function, Traced | Activation)
        self.function = function if ready else Traced("activation", function)
        self.terms = -(-as_count("terms", terms, 2, MOST_TERMS) // GROUP) * GROUP
        if isinstance(self.function, Traced) and (shape := self.function.shape):
            raise ValueError(f"activation must take a number to a number, got shape {shape}")

    def __call__(self, x: Array) -> Array:
        return self.function(x)

    def __repr__(self) -> str:
        return f"Smooth({self.function!r}, terms={self.terms})"

    def with_mean(self) -> "Smooth":
        return self

    def for_tolerance(self, tolerance: float) -> "Smooth":
        return (tolerance < 1e-7 and self.extended()) or self

    def extended(self) -> "Smooth | None":
        if self.terms >= MOST_TERMS:
            return None
        return Smooth(self.function, min(4 * self.terms, MOST_TERMS))

    def marginal(self, variance: Array, mean: Array | None = None) -> Array:
        points, projection = _hermite_rule(self.terms)
        deviation = jnp.sqrt(jnp.maximum(variance, 1e-30 if is_double() else 1e-20))
        centre = jnp.zeros(()) if mean is None else mean
        x = centre + deviation * points.reshape(-1, *[1] * variance.ndim)
        # Stein's identity a_k = √(Δ/k) E φ' He_{k-1} / √(k-1)!, and taking φ'(m) out of the
        # sum, keep the small coefficients of a small variance clear of rounding.
        rest = self.slope(centre)
        slopes = jnp.tensordot(projection, self.slope(x) - rest, 1).at[0].add(rest)
        rate = jnp.tensordot(projection[0], self(x), 1)
        return jnp.concatenate([1 / deviation[None], rate[None], deviation * slopes])

    def correlate(self, covariance: Array, left: Array, right: Array) -> Array:
        rho = covariance * left[0] * right[0]
        # Rounding takes ρ just past 1 in a frozen network, and further out the series explodes.
        bound = 1 + 2 / self.terms
        bounded = jnp.clip(rho, -bound, bound)
        total = _horner(bounded, left[3:], right[3:])
        return left[1] * right[1] + left[2] * right[2] * rho + total * bounded**2

    def kernel_curvature(self, variance: Array, mean: Array | None = None) -> Callable:
        features, k = self.marginal(variance, mean), jnp.arange(2.0, self.terms + 2)
        scaled = features[3:] * features[0] ** 2
        return lambda drop: _horner(1 - drop * features[0] ** 2, k * (k - 1) * scaled, scaled)


def _horner(rho: Array, left: Array, right: Array) -> Array:
    """Σ left[k] right[k] ρ^k."""

    def descend(total: Array, group: tuple[Array, ...]) -> tuple[Array, None]:
        for index in reversed(range(GROUP)):
            total = total * rho + group[0][index] * group[1][index]
        return total, None

    groups = tuple(side.reshape(-1, GROUP, *side.shape[1:]) for side in (left, right))
    return lax.scan(descend, jnp.zeros_like(rho), groups, reverse=True)[0]


@table
def _hermite_rule(terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Trapezoid points z, and the matrix taking φ'(√Δ z) to a_k / √Δ for k = 1 to terms + 1."""
    points = np.linspace(-9, 9, 2 * int(4.5 * np.sqrt(terms)) + 33)
    weights = np.exp(-(points**2) / 2)
    rows = [weights / weights.sum(), points * weights / weights.sum()]
    for k in range(1, terms):
        rows.append((points * rows[k] - np.sqrt(k) * rows[k - 1]) / np.sqrt(k + 1))
    return points, np.stack(rows) / np.sqrt(np.arange(1, terms + 2))[:, None]
