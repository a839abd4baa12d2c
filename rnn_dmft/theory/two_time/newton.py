"""An approximate inverse of a block's Jacobian, which turns its iteration into Newton's."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...numerics.arrays import epsilon, tiny
from ...numerics.collocation import radau
from ...numerics.linear import inverse
from .block import Block


def _times(factor: Array, amplitude: Array) -> Array:
    """The product of two sets of complex amplitudes in the real form of `Radau.modes`."""
    mirror = factor[::-1]
    return ((factor + mirror) * amplitude + (factor - mirror) * amplitude[::-1]) / 2


class Newton(eqx.Module):
    """Takes a block's residual to a correction of Δ.

    Plain iteration of Δ → C → Δ advances one time constant per sweep, because g² ∂C/∂Δ is close
    to 1. Replace that slope by one number per panel, and the linearised equation is diagonal in
    the eigenvectors of the Radau derivative, in t and in s. Left over are the changes of the
    variance and of the output. Each is a function of t alone, so a small dense system finds
    them. These approximations set how fast the solution is reached, not what it is.

    Arrays here are shaped like Δ, with modes of t in place of its nodes.

    Attributes:
        real, imaginary: the inverse of the operator within a panel, for each pair of modes.
        entering: a panel's response to a unit value at the end of the panel before it.
        sensitivity: the derivative of the output in Δ(t, s).
        responses: the change of Δ per unit change of the variance, and of the output.
        feedback: takes the direct changes of those two to the modes of their full changes.
    """

    real: Array
    imaginary: Array
    entering: Array
    sensitivity: Array
    responses: tuple[Array, Array]
    feedback: Array

    def __init__(self, block: Block, guess: Array, correlation: Array, marginals: Array) -> None:
        model, rule, widths = block.model, block.rule, block.widths
        rates, from_modes, to_modes = rule.modes
        damping, turning = np.real(rates), np.imag(rates)
        slope, swell = _partials(block, guess, correlation, marginals)
        (output, error), lesson = block.readout(correlation), block.lesson(correlation)

        area = (widths[-1] * widths)[:, None]
        leak, twist = (widths[-1] + damping)[:, None, None], turning[:, None, None]
        panel_leak = widths[:, None] + damping
        coupling = area * model.gain**2 * (slope @ rule.weights)[:, None]
        scale = 1 / (leak * panel_leak)  # keeps the squares below within float32
        real = (leak * panel_leak - twist * turning - coupling) * scale
        imaginary = (leak * turning + twist * panel_leak) * scale
        scale = scale / (real**2 + imaginary**2)
        self.real, self.imaginary = real * scale, -imaginary * scale

        # Several outputs are followed along their present direction only.
        direction = output[-1] / (jnp.max(jnp.abs(output[-1])) + 1e-30)
        direction = direction / jnp.maximum(jnp.linalg.norm(direction), 1)
        own = block.accumulate[-1] * model.learning_rate * (error @ direction) / 2  # on average
        readout = jnp.append(block.history.readout @ direction, own).reshape(slope.shape)
        self.sensitivity = readout * slope
        past_output = jnp.tensordot(direction, block.outputs(output), 1)
        sources = jnp.broadcast_arrays(
            rule.differentiate.sum(axis=1),
            area * model.gain**2 * swell,
            area * model.feedback_scale**2 * past_output,
        )
        local = jax.vmap(self._within_panels)(jnp.stack(sources)[:, None])  # alike in every mode
        self.entering = _times(leak + twist, local[0])
        self.responses = self._across_panels(local[1]), self._across_panels(local[2])

        # How the modes of those two changes cause the changes again.
        seen = jnp.stack([self._observe(response) for response in self.responses], axis=1)
        both = np.tile(from_modes.T, 2)[:, None]
        echo = ((seen + seen[::-1]) * both + (seen[::-1] - seen) * both[::-1]) / 2
        loop = echo.transpose(2, 1, 0).reshape(2 * rule.count, -1)
        loop = loop + jnp.sum(readout * swell) * np.kron([[0, 0], [1, 0]], from_modes)
        resist = jnp.pad(block.response(lesson) @ from_modes, (rule.count, 0))
        kept = jnp.append(np.ones(rule.count), block.kept)
        system = np.kron(np.eye(2), from_modes) + resist - kept[:, None] * loop
        at_nodes = np.kron(np.eye(2), to_modes)
        self.feedback = jnp.dot(at_nodes, inverse(system @ at_nodes)) * kept

    def _within_panels(self, source: Array) -> Array:
        """Solve each panel as if nothing entered it."""
        _, from_modes, to_modes = radau(source.shape[-1]).modes
        modes = source @ to_modes.T
        # A product of complex numbers in real form, with a mirror in t and another in s.
        real, imaginary = self.real, self.imaginary
        modes = (
            (real + real[::-1]) * modes
            + (imaginary - imaginary[::-1]) * modes[::-1]
            + (imaginary + imaginary[::-1]) * modes[..., ::-1]
            + (real[::-1] - real) * modes[::-1, :, ::-1]
        )
        return modes @ (from_modes.T / 2)

    def _across_panels(self, local: Array) -> Array:
        """Add what each panel's end value drives in the next."""

        def pass_on(value: Array, panel: tuple[Array, Array]) -> tuple[Array, Array]:
            return panel[0] + _times(panel[1], value), value

        ends = local[..., -1].T, self.entering[..., -1].T
        inflow = jax.lax.scan(pass_on, jnp.zeros(len(local)), ends)[1]
        return local + _times(self.entering, inflow.T[..., None])

    def _observe(self, modes: Array) -> Array:
        """The modes of t that give the variance at each node, and then the output at each."""
        summed = modes.reshape(len(modes), -1) @ self.sensitivity.ravel()
        square = 2 * modes[:, -1]
        return jnp.concatenate([square, jnp.broadcast_to(summed[:, None], square.shape)], axis=1)

    def __call__(self, residual: Array) -> Array:
        count, panels, _ = residual.shape
        _, from_modes, to_modes = radau(count).modes
        # The square is solved as Y + Yᵀ, with half of its residual driving Y.
        residual = residual * np.append(np.ones(panels - 1), 0.5)[:, None]
        modes = self._across_panels(self._within_panels(jnp.tensordot(to_modes, residual, 1)))
        direct = jnp.sum(np.tile(from_modes.T, 2) * self._observe(modes), axis=0)
        amounts = (self.feedback @ direct).reshape(2, count, 1, 1)
        modes = (
            modes + _times(self.responses[0], amounts[0]) + _times(self.responses[1], amounts[1])
        )
        change = jnp.tensordot(from_modes, modes, 1)
        return change.at[:, -1].add(change[:, -1].T)


def _partials(block: Block, covariance: Array, correlation: Array, marginals: Array) -> Array:
    """Rough derivatives of C in Δ(t, s) and in Δ(t, t), along the block's middle row."""
    activation, middle = block.model.activation, len(covariance) // 2
    variance = covariance[middle, -1, middle]
    # Less covariance and more variance both keep the correlation coefficient below 1.
    shift = 4 * epsilon() ** 0.5 * jnp.maximum(jnp.max(jnp.abs(covariance[middle])), tiny())
    rows = activation.marginal(variance + shift * np.array([0, 1]))[..., None, None]
    shifted = covariance[middle] - shift * np.array([1, 0])[:, None, None]
    change = activation.correlate(shifted, rows, marginals) - correlation[middle]
    return change / (shift * np.array([-1, 1])[:, None, None])
