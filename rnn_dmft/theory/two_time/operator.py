"""The operator (1 + τ ∂_t)(1 + τ ∂_s) on one block of time, whatever its source."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...numerics.collocation import Radau, radau
from ...numerics.linear import recurrence, transform


def times(factor: Array, amplitude: Array) -> Array:
    """The product of two sets of complex amplitudes in the real form of `Radau.modes`."""
    mirror = factor[::-1]
    return ((factor + mirror) * amplitude + (factor - mirror) * amplitude[::-1]) / 2


class Operator(eqx.Module):
    """Radau collocation in both times, for a symmetric X(t, s) with t in the block.

    X has shape (nodes, panels + 1, nodes): t first, then the panel and node of s. The last
    panel is the block itself, the square.

    Attributes:
        widths: the lengths of those panels, in time constants.
        row: X at the block's first instant, on the earlier panels.
    """

    widths: Array
    row: Array

    @property
    def grid(self) -> Radau:
        return radau(self.row.shape[-1])

    def start(self, values: Array) -> Array:
        """X at the block's first instant. By symmetry the square's is a column of X itself."""
        return jnp.concatenate([self.row, values[None, :, -2, -1]])

    def diagonal(self, values: Array) -> Array:
        return jnp.sum(values[:, -1] * np.eye(len(values)), axis=-1)

    def spread(self, nodal: Array) -> Array:
        """A function of s on the block's nodes, at the last panel's. It gains an axis of t."""
        return nodal[..., None, :]

    def spread_from(self, first: Array, nodal: Array) -> Array:
        """`spread` for a function whose value at the block's start is known as well."""
        return self.spread(nodal)

    def gather(self, weights: Array) -> Array:
        """Weights on the last panel's nodes, as weights on the block's nodes."""
        return weights

    def preconditioned(self, correct: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """A correction for this operator's residuals, from one for those on the square."""
        return correct

    def residual(self, values: Array, source: Array) -> Array:
        """The source less the operator on X, times both widths so that empty panels are fine."""
        derivative, length = self.grid.differentiate, self.widths[-1]
        # Differences go into the derivatives, so that constants stay exact in float32.
        filtered = length * values + transform(derivative, values - self.start(values), 0)
        inflow = jnp.pad(filtered[:, :-1, -1:], ((0, 0), (1, 0), (0, 0)))
        drive = self.widths[:, None] * (length * source - filtered)
        return drive - transform(derivative, filtered - inflow, -1)


class Resolvent(eqx.Module):
    """The inverse of the operator less a multiple of X, with one multiple for each panel.

    That is diagonal in the eigenvectors of the Radau derivative, in t and in s. Arrays here are
    shaped like X, with modes of t in place of its nodes.

    Attributes:
        real, imaginary: the inverse within a panel, for each pair of modes.
        entering: a panel's response to a unit value at the end of the panel before it.
        passing: the part of that which reaches its own end.
    """

    real: Array
    imaginary: Array
    entering: Array
    passing: Array

    def __init__(self, operator: Operator, multiple: Array) -> None:
        widths, grid = operator.widths, operator.grid
        damping, turning = np.real(grid.modes[0]), np.imag(grid.modes[0])
        leak, twist = (widths[-1] + damping)[:, None, None], turning[:, None, None]
        panel_leak = widths[:, None] + damping
        coupling = (widths[-1] * widths * multiple)[:, None]
        scale = 1 / (leak * panel_leak)  # keeps the squares below within float32
        real = (leak * panel_leak - twist * turning - coupling) * scale
        imaginary = (leak * turning + twist * panel_leak) * scale
        scale = scale / (real**2 + imaginary**2)
        self.real, self.imaginary = real * scale, -imaginary * scale
        self.entering = times(leak + twist, self.within_panels(grid.differentiate.sum(axis=1)))
        self.passing = self.entering[..., -1]

    def within_panels(self, source: Array | np.ndarray) -> Array:
        """Solve each panel as if nothing entered it. A source may be alike in every mode."""
        _, from_modes, to_modes = radau(source.shape[-1]).modes
        modes = jnp.broadcast_to(transform(to_modes, source, -1), self.real.shape)
        # A product of complex numbers in real form, with a mirror in t and another in s.
        real, imaginary = self.real, self.imaginary
        modes = (
            (real + real[::-1]) * modes
            + (imaginary - imaginary[::-1]) * modes[::-1]
            + (imaginary + imaginary[::-1]) * modes[..., ::-1]
            + (real[::-1] - real) * modes[::-1, :, ::-1]
        )
        return transform(from_modes / 2, modes, -1)

    def __call__(self, source: Array) -> Array:
        local = self.within_panels(source)
        inflow = recurrence(times, self.passing, local[..., -1])
        return local + times(self.entering, inflow[..., None])
