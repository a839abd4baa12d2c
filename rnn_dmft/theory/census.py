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
from ..numerics.compiling import compiled
from ..numerics.roots import interpolated_root
from ..status import Status
from .bulk import Bulk, is_rough, is_truncated
from .fall import balance, frozen_field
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
    least = _least(bulk)

    def surplus(variance: Array, rival: Array) -> Array:
        return balance(bulk, variance, rival).static_variance - static_variance

    def search(rival: Array) -> tuple[Array, Array]:
        """The lowest and the highest state of one curve, and which curve that is."""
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

    roots, rivals = map(jnp.ravel, jax.vmap(search)(_rivals(bulk)))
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


def runs_away(bulk: Bulk) -> Array:
    """Whether activity that is large enough grows without bound."""
    return ~(
        balance(lax.stop_gradient(bulk), jnp.array(1e10), jnp.array(False)).static_variance > 0
    )


@compiled
def survey(bulk: Bulk, static_variances: Array) -> tuple[Array, Array]:
    """The number of states under each field, and whether any is chaotic, fit for a picture."""
    coarse = variances()[1:]
    grid = np.interp(np.arange(3 * len(coarse)) / 3, np.arange(len(coarse)), np.log(coarse))
    grid = jnp.maximum(np.append(0, np.exp(grid)), _least(bulk))
    along = jax.vmap(partial(balance, bulk), (0, None))
    curves = jax.vmap(along, (None, 0))(grid, _rivals(bulk))
    surplus = curves.static_variance - static_variances[:, None, None]
    below = (surplus < 0).at[..., 0].set(True)
    rises = below[..., :-1] & (surplus[..., 1:] >= 0)
    if curves.mean is not None:  # the rival counts only where it is another state
        apart = jnp.abs(curves.mean[1] - curves.mean[0]) > 0.01 * jnp.abs(curves.mean[0]) + 1e-6
        rises &= jnp.stack([jnp.ones_like(apart[1:]), apart[:-1] & apart[1:]])
    margin = curves.excess
    if bulk.noise is not None:
        margin = curves.static_variance - frozen_field(bulk, grid + 0 * margin, curves.mean)
    place = jnp.clip(-surplus[..., :-1] / jnp.diff(surplus), 0, 1)
    chaotic = rises & (margin[:, :-1] + place * jnp.diff(margin) > 0)
    return jnp.sum(rises, axis=(1, 2)), jnp.any(chaotic, axis=(1, 2))


def _least(bulk: Bulk) -> Array | float:
    """A variance below that of any state but rest."""
    return 4 * tiny() if bulk.noise is None else bulk.noise / 2


def _rivals(bulk: Bulk) -> Array:
    return jnp.array([False] if bulk.coupling is None else [False, True])


def _tabulate(curve: partial, grid: Array) -> tuple[Array, Array]:
    """The curve on a grid, whose points move onto any turn that might hide a pair of roots."""

    def refine(state: tuple) -> tuple:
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

    def going(state: tuple) -> Array:
        return jnp.any(state[0] != state[2]) & (state[3] < 6)

    return lax.while_loop(going, refine, (0 * grid, 0 * grid, grid, 0))[:2]
