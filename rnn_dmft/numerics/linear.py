"""Linear algebra on small matrices.

A CPU wants short loops and library products. An accelerator pays for every launch and every
array that it writes, so it gets the same sums written out, which XLA fuses.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .arrays import full_precision


@partial(jax.jit, static_argnums=2)
def transform(matrix: Array | np.ndarray, values: Array, axis: int) -> Array:
    """Apply a matrix to the first axis of `values`, or to the last."""

    def product(values: Array) -> Array:
        if axis == 0:
            return jnp.dot(matrix, values.reshape(len(values), -1)).reshape(values.shape)
        return (values.reshape(-1, len(matrix)) @ matrix.T).reshape(values.shape)

    def written_out(values: Array) -> Array:
        if axis == 0:
            return jnp.sum(matrix.reshape(*matrix.shape, *[1] * (values.ndim - 1)) * values, 1)
        return jnp.sum(matrix * values[..., None, :], -1)

    return lax.platform_dependent(values, cpu=product, default=written_out)


@partial(jax.jit, static_argnums=0)
def recurrence(times: Callable[[Array, Array], Array], factors: Array, terms: Array) -> Array:
    """x[k + 1] = terms[k] + times(factors[k], x[k]) from x[0] = 0, along the last axis."""

    def in_turn(factors: Array, terms: Array) -> Array:
        def advance(value: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            return step[1] + times(step[0], value), value

        return lax.scan(advance, jnp.zeros_like(terms[:, 0]), (factors.T, terms.T))[1].T

    def by_doubling(factors: Array, terms: Array) -> Array:
        def later(values: Array, count: int) -> Array:
            return jnp.pad(values[:, :-count], ((0, 0), (count, 0)))

        for reach in (2**level for level in range((terms.shape[1] - 2).bit_length())):
            terms = terms + times(factors, later(terms, reach))
            factors = times(factors, later(factors, reach))
        return later(terms, 1)

    return lax.platform_dependent(factors, terms, cpu=in_turn, default=by_doubling)


def joined(parts: list[Array], old: Array) -> Array:
    """Matrices side by side. Writing over `old` keeps a CPU from sharing so small a job."""

    def written_over(parts: list[Array], old: Array) -> Array:
        for part, end in zip(parts, np.cumsum([part.shape[1] for part in parts]), strict=True):
            old = lax.dynamic_update_slice_in_dim(old, part, end - part.shape[1], 1)
        return old

    return lax.platform_dependent(
        parts, old, cpu=written_over, default=lambda parts, _: jnp.hstack(parts)
    )


@jax.custom_jvp
@jax.jit
def inverse(matrix: Array) -> Array:
    """Gauss-Jordan elimination on the last two axes, without pivoting.

    That is safe for a matrix whose symmetric part is positive definite, up to diagonal scaling.
    LAPACK is no faster at this size, and jaxlib's batched calls to it can deadlock when every
    core is inside one.
    """
    size = matrix.shape[-1]
    if size % 2:
        padded = jnp.pad(matrix, [(0, 0)] * (matrix.ndim - 2) + [(0, 1)] * 2)
        return inverse(padded + np.diag(np.arange(size + 1) // size))[..., :size, :size]

    def eliminate(pair: Array, table: Array) -> Array:
        # Two unknowns at a time. Their columns are spent, and the inverse's take their place.
        def line(values: Array, k: int, axis: int) -> Array:
            return lax.dynamic_slice_in_dim(
                values, 2 * pair + k, 1, axis, allow_negative_indices=False
            )

        index = np.arange(size) - 2 * pair
        spent = (index == 0) | (index == 1)
        (a, b), (c, d) = ([line(line(table, i, -2), j, -1) for j in (0, 1)] for i in (0, 1))
        first, second = (jnp.where(spent, index == k, line(table, k, -2)) for k in (0, 1))
        left, right = (
            jnp.where(spent[:, None], (index == k)[:, None], -line(table, k, -1)) for k in (0, 1)
        )
        change = left * (d * first - b * second) + right * (a * second - c * first)
        return jnp.where(spent | spent[:, None], 0, table) + change / (a * d - b * c)

    loop = partial(lax.fori_loop, 0, size // 2, eliminate)
    return lax.platform_dependent(matrix, cpu=loop, default=partial(loop, unroll=True))


@inverse.defjvp
@full_precision
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = inverse(*primals)
    return result, -result @ tangents[0] @ result


@jax.custom_jvp
def solve(matrix: Array, right: Array) -> Array:
    """matrix⁻¹ right, for the matrices that `inverse` takes."""
    return inverse(matrix) @ right


@solve.defjvp
@full_precision
def _solve_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    inverted = inverse(primals[0])
    result = inverted @ primals[1]
    return result, inverted @ (tangents[1] - tangents[0] @ result)
