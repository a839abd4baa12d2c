"""Count the stationary states under a static field: one, several, or none.

Each variance u needs a field b²(u) to hold it, so the states are where that curve meets the field
that there is. They are stable where it rises. With excitation there is a curve for each mean.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics.arrays import is_double, table, tiny
from ..numerics.roots import interpolated_root
from ..status import Status
from .bulk import Bulk, is_rough, is_truncated
from .fall import balance
from .resolution import default_tolerance


class Census(NamedTuple):
    """The state, as in `Balance`, if `status` says that there is just one. It has no derivative."""

    variance: Array
    mean: Array | None
    log_depth: Array
    falls: Array
    chaotic: Array
    excess: Array
    at_rest: Array
    several: Array
    exists: Array
    status: Status


@table
def variances() -> np.ndarray:
    """Where states are looked for: most finely where activations bend."""
    small = np.geomspace(1e-10, 1e-3, 12)[0 if is_double() else 8 : -1]
    return np.concatenate([[0], small, np.geomspace(1e-3, 1e3, 41), np.geomspace(3e3, 1e12, 11)])


def census(bulk: Bulk, static_variance: Array) -> Census:
    bulk, static_variance = lax.stop_gradient((bulk, static_variance))
    least = 4 * tiny() if bulk.noise is None else bulk.noise / 2

    def surplus(variance: Array, rival: Array) -> Array:
        return balance(bulk, variance, rival).static_variance - static_variance

    def search(rival: Array) -> tuple[Array, Array]:
        """The lowest and the highest state of one curve, and whether each is at rest."""
        curve, grid = partial(surplus, rival=rival), jnp.maximum(variances(), least)
        if bulk.activation.sigmoidal:  # its curve rises throughout
            most = 2 * (bulk.gain**2 + static_variance) + 4 * least
            cells = jnp.stack([least, most])[None]
        else:
            grid, values = _tabulate(curve, grid)
            below = (values < 0).at[0].set(True)
            rises = below[:-1] & ~below[1:]
            cells = jnp.stack([jnp.argmax(rises), len(rises) - 1 - jnp.argmax(rises[::-1])])
            cells = grid[cells[:, None] + np.arange(2)]
            silent = (cells[:, 0] == least) & (values[0] > -least) & jnp.any(rises)
            cells = jnp.where(silent[:, None] & (bulk.noise is None), least, cells)
        return jax.vmap(partial(interpolated_root, curve))(*cells.T), jnp.full(len(cells), rival)

    rivals = jnp.array([False] if bulk.coupling is None else [False, True])
    roots, rivals = map(jnp.ravel, jax.vmap(search)(rivals))
    found = jax.vmap(partial(balance, bulk))(roots, rivals)
    misfit = found.static_variance - static_variance
    at_rest = (roots == least) & (jnp.abs(misfit) < 2 * least) & (bulk.noise is None)
    # A curve can also jump across, where its mean ceases to exist.
    valid = at_rest | (jnp.abs(misfit) < default_tolerance() * roots)
    index = jnp.argmax(valid)
    variance, state = jax.tree.map(lambda each: each[index], (roots, found))

    apart = jnp.abs(roots - variance) > 0.01 * variance
    if state.mean is not None:
        apart |= jnp.abs(found.mean - state.mean) > 0.01 * (abs(state.mean) + jnp.sqrt(variance))
    several, exists, falls = jnp.any(valid & apart), jnp.any(valid), state.falls & ~at_rest[index]
    unresolved = is_rough(bulk.activation, variance, state.mean)
    unresolved |= falls & is_truncated(bulk, variance, state.mean)
    status = Status.first(
        activation_unresolved=exists & unresolved,
        bistable=several,
        diverged=~exists & ~bulk.activation.saturates(),
        not_converged=~exists,
    )
    log_depth = jnp.where(falls, state.log_depth, 0)
    flags = falls, falls & state.chaotic, state.excess, at_rest[index], several, exists
    return Census(variance, state.mean, log_depth, *flags, status)


def _tabulate(curve: partial, grid: Array) -> tuple[Array, Array]:
    """The curve on a grid, whose points move onto any turn that might hide a pair of roots."""

    def refine(state: tuple[Array, ...]) -> tuple[Array, ...]:
        _, _, grid, count = state
        values = jax.vmap(curve)(grid)
        (left, right), (before, after) = (
            (x[:-1], x[1:]) for x in (jnp.diff(grid), jnp.diff(values))
        )
        close = jnp.abs(values[1:-1]) < jnp.abs(before - after)
        turns = (before * after < 0) & (values[1:-1] * before < 0) & close
        shift = (before * right**2 + after * left**2) / (2 * (before * right - after * left))
        # The neighbours close in too, or the parabola would keep its bias.
        moves = 0.75 * (shift + left), shift, 0.75 * (shift - right)
        moved = sum(jnp.pad(jnp.where(turns, x, 0), (n, 2 - n)) for n, x in enumerate(moves))
        return grid, values, jnp.sort(grid + moved), count + 1

    def going(state: tuple[Array, ...]) -> Array:
        return jnp.any(state[0] != state[2]) & (state[3] < 6)

    return lax.while_loop(going, refine, (0 * grid, 0 * grid, grid, 0))[:2]
