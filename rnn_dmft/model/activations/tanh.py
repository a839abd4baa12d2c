"""tanh, with a Mehler series that skips most of its terms.

The full series C = Σ a_k(Δ_tt) a_k(Δ_ss) ρ^k needs over 400 terms at variance 40. But tanh is a
mixture of error functions, tanh x = Σ w_i erf(x / (√2 s_i)), so its kernel is a mixture of
arcsines and its coefficients are smooth in k. The sum over k can then be done like an integral,
from a few geometrically spaced terms with fitted weights. About 22 serve every variance to 50.
"""

import functools
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...checks import POSITIVE, as_scalar
from ...numerics.arrays import table
from .base import Activation
from .smooth import MOST_TERMS, Smooth

# For each tolerance: error functions in the mixture, and the terms kept at spacing 1, 2, 4, ...
# The last count repeats for as many octaves as the variance needs.
GRADES = {
    1e-4: (6, (5, 2, 2)),
    1e-6: (8, (6, 3, 2)),
    1e-8: (12, (8, 4, 3)),
    0.0: (16, (12, 6, 4)),
}
LARGEST_VARIANCE = 1e5


class Tanh(Activation):
    """φ(x) = tanh x.

    Attributes:
        max_variance: the series is built for variances up to this. The default covers gain 4
            with feedback 5. Each doubling costs two more terms.
    """

    max_variance: float = eqx.field(static=True, default=50.0)
    grade: float = eqx.field(static=True, default=1e-6, repr=False)
    sigmoidal: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if not POSITIVE.holds(self.max_variance) or self.max_variance > LARGEST_VARIANCE:
            as_scalar("max_variance", self.max_variance, POSITIVE)
            raise ValueError(
                f"max_variance must be at most {LARGEST_VARIANCE:g}, got {self.max_variance}"
            )

    def __call__(self, x: Array) -> Array:
        return jnp.tanh(x)

    def with_mean(self) -> Smooth:
        # A mean makes the coefficients oscillate in k, so none can be skipped.
        return Smooth(self, min(max(int(5.12 * self.max_variance), 256), MOST_TERMS))

    def for_tolerance(self, tolerance: float) -> "Tanh":
        return Tanh(self.max_variance, next(grade for grade in GRADES if tolerance >= grade))

    def extended(self) -> "Tanh | None":
        wider = 32 * self.max_variance
        return Tanh(wider, self.grade) if wider <= LARGEST_VARIANCE else None

    def marginal(self, variance: Array) -> Array:
        # Dividing Δ by √(variance + s₀²) rather than √variance keeps all of this smooth at 0.
        squares, weights, orders, factors = _series(self.grade, self.max_variance)
        shifted = jnp.maximum(variance + squares[0], squares[0] / 2)
        wider = (squares - squares[0])[:, None]
        powers = _powers(tuple(orders), (wider / (wider + shifted.ravel())).ravel())
        sums = jnp.sum(powers.reshape(len(orders), len(weights), -1) * weights[:, None], axis=1)
        coefficients = (factors[:, None] * sums).reshape(-1, *variance.shape)
        return jnp.concatenate([jax.lax.rsqrt(shifted)[None], coefficients])

    def correlate(self, covariance: Array, left: Array, right: Array) -> Array:
        orders = _series(self.grade, self.max_variance)[2]
        ratio = jnp.clip(covariance * left[0] * right[0], -1, 1)

        @functools.cache
        def power(order: int) -> Array:
            """ratio^(2 order), for a power of 2."""
            return ratio * ratio if order == 1 else power(order // 2) ** 2

        def terms(start: int, stop: int) -> Array:
            # Estrin's scheme: its halves do not wait for each other, as Horner's steps do.
            if stop == start + 1:
                return left[start + 1] * right[start + 1]
            gaps = orders[start + 1 : stop] - orders[start]
            middle = start + 1 + int(np.flatnonzero(gaps & (gaps - 1) == 0)[-1])
            return terms(start, middle) + power(int(gaps[middle - start - 1])) * terms(middle, stop)

        return ratio * terms(0, len(orders))

    def mean_square_slope(self, variance: Array, mean: Array | None = None) -> Array:
        if mean is not None:
            return super().mean_square_slope(variance, mean)
        return self._arcsines(jnp.zeros_like(variance), variance, 1)

    def kernel_curvature(self, variance: Array, mean: Array | None = None) -> Callable:
        return lambda drop: (variance - drop) * self._arcsines(drop, variance, 3)

    def _arcsines(self, drop: Array, variance: Array, power: int) -> Array:
        """Derivatives of the mixture's arcsines are powers of one determinant."""
        squares, weights = _mixture(GRADES[self.grade][0])
        first, second = np.triu_indices(len(squares))
        weights = 2 / np.pi * weights[first] * weights[second] * np.where(first == second, 1, 2)
        common = drop * (2 * variance - drop)
        own = variance[..., None] * (squares[first] + squares[second])
        determinant = common[..., None] + own + squares[first] * squares[second]
        return jax.lax.rsqrt(determinant) ** power @ weights


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _powers(orders: tuple[int, ...], shortfall: Array) -> Array:
    """(1 - shortfall)^(order + ½), by repeated squaring, which is cheaper than exponentials."""
    powers = jnp.sqrt(1 - shortfall)
    for bit in range(int(orders[-1]).bit_length()):
        chosen = np.array(orders)[:, None] >> bit & 1 > 0
        powers = jnp.where(chosen, powers * (1 - shortfall), powers)
        shortfall = shortfall * (2 - shortfall)
    return powers


@_powers.defjvp
def _powers_jvp(orders: tuple[int, ...], primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    powers = _powers(orders, *primals)
    return powers, powers * (np.array(orders)[:, None] + 0.5) * (tangents[0] / (primals[0] - 1))


@table
def _mixture(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Squared widths s² and weights: a Gauss rule for the Kolmogorov distribution of s.

    A normal variable times a Kolmogorov one has the density tanh' / 2.
    """
    widths = np.geomspace(0.14, 5.5, 400)
    phases = ((2 * np.arange(1, 60)[:, None] - 1) * np.pi / (2 * widths)) ** 2
    mass = np.abs(np.sum((phases - 1) * np.exp(-phases / 2), axis=0)) / widths
    # As polynomials in s^(-1/2), the rule gets the first Taylor coefficients of tanh exactly.
    variable = widths**-0.5
    basis = np.sqrt(mass / mass.sum())[:, None]
    for _ in range(count - 1):
        basis = np.linalg.qr(np.column_stack([basis, variable * basis[:, -1]]))[0]
    nodes, vectors = np.linalg.eigh(basis.T @ (variable[:, None] * basis))
    return nodes[::-1] ** -4.0, vectors[0, ::-1] ** 2


@table
def _series(grade: float, max_variance: float) -> tuple[np.ndarray, ...]:
    """The mixture, the orders j of the terms ρ^(2j+1) kept, and the roots of their weights."""
    count, spacing = GRADES[grade]
    squares, weights = _mixture(count)
    orders, octave = [0], 0
    while orders[-1] < max(max_variance, 10) * (10 if grade > 1e-8 else 25):
        for _ in range(spacing[min(octave, len(spacing) - 1)]):
            orders.append(orders[-1] + 2**octave)
        octave += 1
    orders = np.array(orders)

    # Fit the weights to the exact mixture of arcsines, most tightly at small variance, where
    # the theory amplifies errors most.
    variance = np.geomspace(0.02, max(max_variance, 10), 80)[:, None]
    rho = 1 - np.append(0, np.geomspace(0.005 / max_variance, 0.7, 24))[:, None, None]
    reach = np.sqrt(variance / (variance + squares))
    pairs = np.arcsin(rho[..., None] * reach[:, :, None] * reach[:, None, :])
    exact = 2 / np.pi * pairs @ weights @ weights
    powers = 2 * orders + 1
    taylor = np.cumprod(np.append(1, 1 - 0.5 / np.arange(1, orders[-1] + 1)))[orders] / powers
    rough = 2 / np.pi * taylor * np.gradient(orders)
    terms = rough * (reach[:, None, :] ** powers[:, None] @ weights) ** 2 * rho**powers
    importance = (1 + 3 / variance[:, 0] ** 2) / exact
    design = (terms * importance[..., None]).reshape(-1, len(orders))
    misfit = ((exact - terms.sum(-1)) * importance).ravel()
    # The first weight fixes the slope at the origin and stays exact. The mildest fit that
    # leaves all weights positive keeps C positive semidefinite.
    for cutoff in 10.0 ** np.arange(-15, 0):
        change = np.append(0, np.linalg.lstsq(design[:, 1:], misfit, rcond=cutoff)[0])
        if change.min() > -1:
            return squares, weights, orders, np.sqrt(rough * (1 + change))
    raise AssertionError("the unfitted weights are positive")
