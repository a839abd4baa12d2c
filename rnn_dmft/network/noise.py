"""White noise on x: a Brownian path that its key fixes, and the diffrax term that it drives."""

from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

DEPTH = 10  # halvings of a cell, below which the path is a parabola


class NoiseTerm(diffrax.AbstractTerm):
    """amplitude · dW, added to x, which is the state's first array."""

    amplitude: Array
    path: Any

    def vf(self, t: Any, y: Any, args: Any) -> Any:
        return on_x(jax.tree.map(jnp.zeros_like, y), lambda x: x + self.amplitude)

    def contr(self, t0: Any, t1: Any, **options: Any) -> Any:
        return self.path.evaluate(t0, t1, **options)

    def prod(self, vf: Any, control: Array) -> Any:
        return on_x(vf, lambda amplitude: amplitude * control)


def on_x(state: Any, change: Any) -> Any:
    (x, *rest), layout = jax.tree.flatten(state)
    return jax.tree.unflatten(layout, [change(x), *rest])


def power_of_two(length: Array) -> Array:
    """The largest one within `length`. Its multiples are exact in floating point."""
    return jnp.ldexp(jnp.ones_like(length), jnp.frexp(lax.stop_gradient(length))[1] - 1)


def cell_length(time_constant: Array) -> Array:
    """The longest noisy step. One of length h lowers a variance by (h/τ)²/6, here under 0.07%."""
    return power_of_two(time_constant / 16)


class _Piece(NamedTuple):
    """A piece of a cell, numbered as in a heap, with its increment W and Lévy area H.

    `value` and `integral` are the path and its integral at `start`, both from the cell's start.
    """

    number: Array
    start: Array
    length: Array
    increment: Array
    area: Array
    value: Array
    integral: Array


class BrownianCells(eqx.Module):
    """Independent Brownian motions, the same wherever steps end and whatever is observed.

    Each cell of time draws its increment and space-time Lévy area from its own key, and is halved
    as far as a query needs. A usual step is a whole cell and takes one draw, where diffrax's
    `VirtualBrownianTree` would descend from the whole run twice.
    """

    key: Array
    cell: Array
    shape: tuple[int, ...] = eqx.field(static=True)

    def evaluate(self, t0: Array, t1: Array, use_levy: bool = True) -> diffrax.SpaceTimeLevyArea:
        """The increment and the Lévy area between two times of one cell."""
        t0, t1 = lax.stop_gradient((t0, t1))
        index = jnp.floor(t0 / self.cell)
        key = jax.random.fold_in(self.key, index.astype(jnp.int32))
        first, second = jnp.sqrt(self.cell) * self._normals(key, 0)
        zero = jnp.zeros_like(first)
        whole = _Piece(
            jnp.int32(1), index * self.cell, self.cell, first, second / 12**0.5, zero, zero
        )
        (before, below), (after, above) = (self._at(key, whole, t) for t in (t0, t1))
        mean = (above - below) / jnp.where(t1 > t0, t1 - t0, 1)
        return diffrax.SpaceTimeLevyArea(t1 - t0, after - before, mean - (before + after) / 2)

    def _normals(self, key: Array, number: Any) -> Array:
        return jax.random.normal(jax.random.fold_in(key, number), (2, *self.shape))

    def _at(self, key: Array, whole: _Piece, time: Array) -> tuple[Array, Array]:
        """The path and its integral at a time, from the start of the cell."""

        def inside(piece: _Piece) -> Array:
            within = (piece.start < time) & (time < piece.start + piece.length)
            return within & (piece.number < 2**DEPTH)

        def halve(piece: _Piece) -> _Piece:
            # The halves' W and H given those of the whole: a Gaussian conditioned on two sums.
            number, start, length, increment, area, value, integral = piece
            first, second = jnp.sqrt(length) * self._normals(key, number)
            tilt, twist = 1.5 * area + first / 4, second / 48**0.5
            later, half = time > start + length / 2, length / 2
            sign, shared = jnp.where(later, -1, 1), area / 4 - first / 8
            passed = increment / 2 + tilt
            return _Piece(
                2 * number + later,
                start + later * half,
                half,
                increment / 2 + sign * tilt,
                shared + sign * twist,
                value + later * passed,
                integral + later * half * (value + passed / 2 + shared + twist),
            )

        _, start, length, increment, area, value, integral = lax.while_loop(inside, halve, whole)
        u = (time - start) / length
        mean = value + u / 2 * increment + u * (3 - 2 * u) * area
        return value + u * increment + 6 * u * (1 - u) * area, integral + u * length * mean
