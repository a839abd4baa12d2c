"""ŷ* - ŷ within every step of a simulation, so that its error is known over any window."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..numerics.arrays import table, working_dtype
from ..numerics.compiling import compiled

PAGE, ONLY_PAGE = 2**12, 2**16  # samples on a page that the host turns, and on one that it cannot


class Residuals(NamedTuple):
    """A page of steps. Those not yet taken have no length.

    Attributes:
        spans: each step's start and end.
        values: shape (steps, nodes, trials, outputs).
    """

    spans: Array
    values: Array


def blank_page(samples: int, noisy: bool, trials: int, outputs: int) -> Residuals:
    nodes = 2 if noisy else 4
    shapes = (samples // nodes, 2), (samples // nodes, nodes, trials, outputs)
    return Residuals(*(np.zeros(shape, working_dtype()) for shape in shapes))  # pyright: ignore


@table
def quadrature(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes in [0, 1], their weights, and the matrix from values there to a polynomial.

    A rough path is known only at the two ends of a step. A smooth one takes Gauss's nodes.
    """
    nodes, weights = np.polynomial.legendre.leggauss(count)
    nodes = np.array([0.0, 1.0]) if count == 2 else (nodes + 1) / 2
    return nodes, weights / 2, np.linalg.inv(np.vander(nodes))


@compiled
def squared_error(page: Residuals, start: Array, end: Array) -> Array:
    """Each trial's integral of |ŷ* - ŷ|² over the part of a window that lies on this page."""
    count = page.values.shape[1]
    nodes, weights, to_polynomial = quadrature(count)
    first, last = page.spans[:, :1], page.spans[:, 1:]
    low = jnp.where(start > first, start, first)
    high = jnp.where(end < last, end, last)
    used = high > low
    places = jnp.where(used, low + (high - low) * nodes - first, 0) / jnp.where(
        used, last - first, 1
    )
    basis = jnp.stack([places**power for power in reversed(range(count))], -1) @ to_polynomial
    known = jnp.where(used[..., None, None], page.values, 0)  # a gap elsewhere does no harm
    values = jnp.einsum("sij,sjto->sito", basis, known)
    return jnp.einsum("si,sito->t", jnp.where(used, high - low, 0) * weights, values**2)


def sampled_page(ts: Array, residuals: Array) -> Residuals:
    """The page for samples of shape (trials, len(ts), outputs), by the trapezoid rule."""
    values = residuals.swapaxes(0, 1)
    return Residuals(jnp.stack([ts[:-1], ts[1:]], 1), jnp.stack([values[:-1], values[1:]], 1))
