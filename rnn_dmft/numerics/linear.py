"""Inverses of small matrices."""

import jax
import jax.numpy as jnp
from jax import Array, lax


@jax.custom_jvp
def inverse(matrix: Array) -> Array:
    """Gauss-Jordan elimination on the last two axes, without pivoting.

    That is safe for a matrix whose symmetric part is positive definite, up to diagonal scaling.
    LAPACK is no faster at this size, and jaxlib's batched calls to it can deadlock when every
    core is inside one.
    """
    index = jnp.arange(matrix.shape[-1])

    def eliminate(k: Array, table: Array) -> Array:
        row, column = (lax.dynamic_slice_in_dim(table, k, 1, axis) for axis in (-2, -1))
        pivot = lax.dynamic_slice_in_dim(row, k, 1, -1)
        # Column k is spent, and the inverse's column takes its place.
        row = jnp.where(index == k, 1, row) / pivot
        rest = jnp.where(index == k, 0, table) - column * row
        return jnp.where((index == k)[:, None], row, rest)

    return lax.fori_loop(0, len(index), eliminate, matrix)


@inverse.defjvp
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = inverse(*primals)
    return result, -result @ tangents[0] @ result
