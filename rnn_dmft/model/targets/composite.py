"""Signals that are made of others."""

import functools

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .base import Target, earliest
from .piecewise import Sampled


class Composite(Target):
    """A solver must take care wherever any of its parts asks for that."""

    parts: tuple[Target, ...]

    @property
    def probes(self) -> int:  # pyright: ignore
        return max(part.probes for part in self.parts)

    def valid(self) -> Array:
        return functools.reduce(jnp.logical_and, (x.valid() for x in self.parts), super().valid())

    def breaks(self) -> Array:
        return jnp.concatenate([part.breaks() for part in self.parts])

    def branching(self, name: str = "target") -> None:
        return None  # each part searches its own

    def next_break(self, time: ArrayLike, horizon: ArrayLike) -> Array:
        # Where a jump falls on a sample, the derivative that matters is that of the jump's time.
        parts = sorted(self.parts, key=lambda part: isinstance(part, Sampled))
        return earliest(jnp.stack([part.next_break(time, horizon) for part in parts]))

    def longest_step(self, time_constant: Array) -> Array:
        return jnp.min(jnp.stack([part.longest_step(time_constant) for part in self.parts]))

    def features(self, duration: float | None) -> float:
        # Breaks add up, but panels that resolve the fastest oscillation resolve the slower ones.
        counts = [(part.features(duration), part.breaks().size > 0) for part in self.parts]
        smooth = max((count for count, broken in counts if not broken), default=0)
        return smooth + sum(count for count, broken in counts if broken)


class Bundle(Composite):
    """The channels of its parts, one after another."""

    def __call__(self, t: Array) -> Array:
        return jnp.concatenate([jnp.atleast_1d(part(t)) for part in self.parts])
