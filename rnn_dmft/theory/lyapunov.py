"""The ground state that gives a stationary state's Lyapunov exponent, by the Ritz method.

At long lags it falls as θ^a, with a² = 1 - E. So the trial functions are (1 - x)^a times
polynomials in the orbit's x, and their products are integrated with weights that are exact for
that power. Without noise a is near 3/2, the value for a cubic potential, and that serves.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import legendre

from ..numerics.arrays import table
from ..numerics.linear import inverse
from .orbit import Orbit, tables


def ground_energy(orbit: Orbit) -> Array:
    """The lowest eigenvalue E of -∂²/∂τ² - V''(Δ(τ)), with τ in decay times."""
    depth = orbit.along(tables().integral @ orbit.third)  # of the well, below its rim at 1
    if orbit.speed is None:
        return 1 - _binding(orbit, depth, jnp.array(1.5), *_basis(20, 1.5))
    # Noise can leave a shallow well, whose a is its area. Each estimate of a gives a better one.
    basis, fixed = _basis(14, 0.75), lax.stop_gradient((orbit, depth))
    lag = fixed[0].slowness / ((1 - tables().x) * (1 + fixed[0].tanh))
    area = jnp.maximum(tables().x_weights @ (lag * fixed[1]), 1e-10)

    def refine(_: int, power: Array) -> Array:
        return jnp.sqrt(jnp.maximum(_binding(*fixed, power, *basis), (power / 4) ** 2))

    power = area * lax.rsqrt(1 + area**2 / (jnp.max(fixed[1]) + area**2))
    return 1 - _binding(orbit, depth, lax.fori_loop(0, 3, refine, power), *basis)


def _binding(
    orbit: Orbit, depth: Array, power: Array, values: np.ndarray, slopes: np.ndarray
) -> Array:
    """1 - E, for trial functions with this power."""
    x, k = tables().x, np.arange(1, len(tables().x))
    moments = jnp.cumprod(jnp.append(1, (k - 2 * power) / (k + 2 * power)))  # of (1 - x)^(2a - 1)
    weights, slowness = moments @ tables().series, orbit.slowness / (1 + orbit.tanh)
    rates = (1 - x)[:, None] * slopes - power * values
    mass = (values.T * (weights * slowness)) @ values
    energy = (rates.T * (weights / slowness)) @ rates - (
        values.T * (weights * slowness * depth)
    ) @ values
    # Inverse iteration from below the spectrum; each squaring doubles the number of its steps.
    shift = 1.01 * jnp.max(lax.stop_gradient(depth)) + power**2

    def square(matrix: Array, _: None) -> tuple[Array, None]:
        return matrix @ matrix / jnp.trace(matrix) ** 2, None

    steps = 9 if orbit.speed is None else 14
    ground = lax.scan(square, inverse(energy + shift * mass) @ mass, length=steps)[0][:, 0]
    return -(ground @ energy @ ground) / (ground @ mass @ ground)


@table
def _basis(count: int, power: float) -> tuple[np.ndarray, np.ndarray]:
    """Polynomials and their slopes at the nodes, orthonormal for trial functions of this power."""
    x, weights = tables().x, tables().x_weights
    values = legendre.legvander(2 * x - 1, count - 1)
    slopes = legendre.legval(2 * x - 1, legendre.legder(np.eye(count), scl=2)).T
    root_mass = np.sqrt(weights * (1 - x) ** (2 * power - 1))[:, None]
    normalise = np.linalg.inv(np.linalg.qr(root_mass * values)[1])
    return values @ normalise, slopes @ normalise
