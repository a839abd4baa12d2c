"""Polynomials on [0, 1], held as their values at Radau IIA nodes."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import legendre

from .arrays import table


def lagrange(nodes: np.ndarray, points: Array | np.ndarray) -> Array:
    """The Lagrange basis of `nodes` at `points`, on a new last axis.

    The product form has no division by a distance, so a point may sit on a node.
    """
    count = len(nodes)
    others = np.stack([np.roll(nodes, shift) for shift in range(1, count)])
    basis = jnp.asarray(1 / np.prod(nodes - others, axis=0))
    for other in others:
        basis = basis * (points[..., None] - other)
    return basis


def legendre_sum(coefficients: Array | np.ndarray, points: Array) -> Array:
    """A Legendre series on [0, 1] at `points`, by Clenshaw's recurrence."""

    def recur(later: tuple, term: tuple) -> tuple[tuple, None]:
        coefficient, first, second = term
        return (
            coefficient + first * (2 * points - 1) * later[0] - second * later[1],
            later[0],
        ), None

    k = np.arange(len(coefficients))
    terms = coefficients, (2 * k + 1) / (k + 1), (k + 1) / (k + 2)
    return lax.scan(recur, (jnp.zeros_like(points),) * 2, terms, reverse=True, unroll=4)[0][0]


def gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1]."""
    nodes, weights = legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def interpolation_matrix(nodes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Takes values at `nodes` to values at `points`, stably for any number of nodes."""
    return legendre.legvander(2 * points - 1, len(nodes) - 1) @ to_legendre(nodes)


def to_legendre(nodes: np.ndarray) -> np.ndarray:
    """Takes values at `nodes` to Legendre coefficients."""
    return np.linalg.inv(legendre.legvander(2 * nodes - 1, len(nodes) - 1))


class Radau:
    """The constant tables of Radau IIA collocation. Get one from `radau`.

    Attributes:
        nodes: points in (0, 1], the last of them 1.
        closed: the nodes with 0 in front.
        weights: quadrature weights, exact to degree 2 * count - 2.
        integrate: takes f at the nodes to its integral from 0 to each node.
        differentiate: the inverse, which takes f - f(0) to f'.
        tail: takes values on `closed` to their last two Legendre coefficients.
    """

    def __init__(self, count: int) -> None:
        roots = legendre.legroots([0] * (count - 1) + [-1, 1]).real
        self.count = count
        self.nodes = np.append((np.sort(roots)[:-1] + 1) / 2, 1.0)
        self.closed = np.append(0.0, self.nodes)
        primitives = legendre.legint(to_legendre(self.nodes), lbnd=-1, scl=0.5)
        self.integrate = legendre.legvander(2 * self.nodes - 1, count) @ primitives
        self.differentiate = np.linalg.inv(self.integrate)
        self.weights = self.integrate[-1]
        self.tail = to_legendre(self.closed)[-2:]

    @functools.cached_property
    def modes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Eigenvalues of `differentiate`, and real matrices from and to its eigenvectors.

        For an even count the eigenvalues are conjugate pairs, placed in mirror positions. As in
        a Hartley transform, the real number Re z + Im z stands for each complex amplitude z;
        its mirror image is Re z - Im z, so nothing is lost.
        """
        values, vectors = np.linalg.eig(self.differentiate)
        order = np.argsort(np.imag(values))
        vectors = np.real(vectors[:, order]) - np.imag(vectors[:, order])
        return values[order], vectors, np.linalg.inv(vectors)

    @functools.cached_property
    def partial_root(self) -> np.ndarray:
        """For each node, F such that F Fᵀ integrates products of basis functions up to it."""
        bases = interpolation_matrix(self.nodes, np.outer(self.nodes, self.nodes))
        return (np.sqrt(np.outer(self.nodes, self.weights))[..., None] * bases).mT


@table
def radau(count: int) -> Radau:
    return Radau(count)
