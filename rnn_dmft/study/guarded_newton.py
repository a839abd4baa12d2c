"""A scalar root finder for functions that span decades, and are flat or infinite in places."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..numerics.arrays import epsilon, select, working_dtype
from ..status import ANSWERS, code

STRIDE = 3.0  # the longest step in log x


class Point(NamedTuple):
    """A place, function - value there, and where Newton's method goes next (NaN if nowhere)."""

    x: Array
    misfit: Array
    next: Array


class Search(NamedTuple):
    """Where a search stands.

    Attributes:
        trial: the next place to try, or the root once `converged`.
        best: the point of least misfit or, once there is a bracket, its newer end.
        other: the bracket's other end, whose misfit has the other sign. NaN before then.
        walls: the nearest places on either side of `best` that were no better.
        moves: the lengths of the last two moves within the bracket.
        unit: the size of the function, against which a misfit counts as small.
        failure: the function's status code at the start or, once there is a bracket, at its
            latest failure inside it. That is the news to give if the search fails.
        verdict: the status code of the search, were it to end now.
    """

    trial: Array
    start: Array
    best: Point
    other: Point
    walls: Array
    moves: Array
    unit: Array
    probes: Array
    solves: Array
    converged: Array
    exhausted: Array
    failure: Array
    verdict: Array


class GuardedNewton(NamedTuple):
    """Solves f(x) = value for x from `low` to `high`, from a start between them.

    Newton's method in log f against log x is exact for a power law. Where it has no slope to
    follow, or stalls, the search probes outwards from the start. Once the misfit has changed
    sign, bisection guards every step. An infinite f counts as a sign, and NaN as a wall.
    """

    low: Array
    high: Array
    value: Array
    rtol: Array

    def init(self, y: Array) -> Search:
        """Made with NumPy, so that a plain call has nothing to compile here."""
        nan, inf = np.array([np.nan, np.inf], working_dtype())
        nowhere, zero, false = Point(nan, nan, nan), np.int32(0), np.False_
        walls, moves = np.array([-inf, inf]), np.array([inf, inf])
        counts, flags = (zero, zero), (false, false)
        fields = y, y, nowhere, nowhere, walls, moves, nan, *counts, *flags, zero, zero
        return Search(*fields)  # pyright: ignore

    def step(self, state: Search, f: Array, slope: Array, status: Array) -> Search:
        """Take in the function's value, slope and status code at `state.trial`."""
        y, had_bracket = state.trial, ~jnp.isnan(state.other.x)
        f = jnp.where(status < ANSWERS, f, jnp.nan)
        new = Point(y, f - self.value, self._newton(y, f, slope))
        unit = jnp.where(state.solves == 0, jnp.abs(self.value), state.unit)
        unit = jnp.where((unit == 0) & jnp.isfinite(f), jnp.abs(f), unit)
        state = state._replace(unit=unit, solves=state.solves + 1)
        state = _absorb(state, new)
        state = select(jnp.isnan(state.other.x), self._explore(state), self._narrow(state, new))

        size = jnp.maximum(jnp.abs(y), 1e-3 * jnp.abs(state.start))
        close = (jnp.abs(new.misfit / slope) <= self.rtol * size) | state.exhausted
        # On a flat function the misfit reaches the function's own accuracy before x does.
        small = jnp.where(state.exhausted, 10, 1e3) * self.rtol * unit
        exact = jnp.abs(new.misfit) <= 4 * epsilon() * unit
        converged = exact | (close & (jnp.abs(new.misfit) <= small))
        converged &= ~(state.exhausted & jnp.isnan(state.other.x))
        root = jnp.where(jnp.abs(new.next - y) <= self.rtol * size, new.next, y)

        bracketed = ~jnp.isnan(state.other.x)
        telling = (state.solves == 1) | (had_bracket & jnp.isnan(f)) | (bracketed & ~had_bracket)
        failure = jnp.where(telling, status, state.failure)
        verdict = jnp.where(state.exhausted, code("jump"), code("not_converged"))
        verdict = jnp.where(bracketed, verdict, code("no_solution"))
        verdict = jnp.where(converged, 0, jnp.where(failure >= ANSWERS, failure, verdict))
        return state._replace(
            trial=jnp.where(converged, root, state.trial),
            converged=converged,
            failure=failure.astype(jnp.int32),
            verdict=verdict.astype(jnp.int32),
        )

    def _newton(self, x: Array, f: Array, slope: Array) -> Array:
        linear = x - (f - self.value) / slope
        # Towards a limit of 0, steps are geometric, as the function may be singular there.
        linear = jnp.where((linear <= 0) & (self.low >= 0), x * jnp.exp(-STRIDE), linear)
        stride = jnp.log(self.value / f) * f / (slope * x)
        power = x * jnp.exp(jnp.clip(stride, -STRIDE, STRIDE))
        # A very long stride means that f is no power law: it has an offset, or changes sign.
        further = (jnp.abs(stride) > STRIDE) & (jnp.abs(linear - x) > jnp.abs(power - x))
        proposal = jnp.where(jnp.isfinite(stride) & ~further, power, linear)
        usable = jnp.isfinite(f) & jnp.isfinite(slope) & (slope != 0)
        return jnp.where(usable, jnp.clip(proposal, self.low, self.high), jnp.nan)

    def _explore(self, state: Search) -> Search:
        """Go downhill from the best point as far as its walls allow, or else probe."""
        x, _, proposal = state.best
        wall = jnp.where(proposal > x, state.walls[1], state.walls[0])
        free = (state.walls[0] < proposal) & (proposal < state.walls[1])
        room = ~jnp.isnan(proposal) & (jnp.abs(wall - x) > 10 * self.rtol * jnp.abs(x))
        # Far probes can be very costly, so a function that has a slope gets only a few.
        unguided = jnp.isnan(proposal) | jnp.isfinite(self.high - self.low)
        downhill = (free | room) & (proposal != x) & (state.solves < 48)
        return state._replace(
            trial=jnp.where(
                downhill, jnp.where(free, proposal, _middle(x, wall)), self._probe(state)
            ),
            probes=state.probes + ~downhill,
            exhausted=~downhill & (state.probes >= jnp.where(unguided, 12, 4)),
        )

    def _probe(self, state: Search) -> Array:
        """Places that alternate about the start, or that fill in a finite range, ends first."""
        power = (state.probes // 2 + 1) * jnp.where(state.probes % 2, -1, 1)
        outward = jnp.where(state.start == 0, power, state.start * jnp.exp(power))
        fraction = jnp.array([8, 0, 4, 2, 6, 1, 7, 3, 5, 0.5, 7.5, 3.5])[state.probes] / 8
        between = _middle(self.low, self.high, fraction)
        finite = jnp.isfinite(self.high - self.low)
        return jnp.clip(jnp.where(finite, between, outward), self.low, self.high)

    def _narrow(self, state: Search, new: Point) -> Search:
        """Newton's step from either end if it stays inside and keeps shrinking, else the middle."""
        near, far = state.best.x, state.other.x
        # A place where the function failed lies inside the bracket, and the next try is nearer.
        far = jnp.where(jnp.isnan(new.misfit), new.x, far)
        trial, move = _middle(near, far), jnp.abs(far - near) / 2
        for end in (state.other, state.best):
            length = jnp.abs(end.next - end.x)
            good = ((end.next - near) * (far - end.next) > 0) & (length < state.moves[0] / 2)
            trial, move = select(good, (end.next, length), (trial, move))
        size = jnp.maximum(jnp.abs(near), 1e-3 * jnp.abs(state.start))
        return state._replace(
            trial=trial,
            moves=jnp.array([state.moves[1], move]),
            exhausted=jnp.abs(far - near) <= self.rtol * size,
        )


def _absorb(state: Search, new: Point) -> Search:
    """Make a new point an end of the bracket, the best point, or a wall."""
    best, bracketed = state.best, ~jnp.isnan(state.other.x)
    crossed = jnp.sign(new.misfit) * jnp.sign(best.misfit) < 0
    better = jnp.isnan(best.misfit) | (jnp.abs(new.misfit) < jnp.abs(best.misfit))
    taken = ~jnp.isnan(new.misfit) & (bracketed | crossed | better)
    wall, centre = select(taken, (best.x, new.x), (new.x, best.x))
    known = jnp.append(state.walls, wall)
    below = jnp.max(jnp.where(known < centre, known, -jnp.inf))
    above = jnp.min(jnp.where(known > centre, known, jnp.inf))
    return state._replace(
        best=select(taken, new, best),
        other=select(crossed, best, state.other),
        walls=jnp.array([below, above]),
    )


def _middle(first: Array, second: Array, fraction: Array | float = 0.5) -> Array:
    """Geometric interpolation, or linear if that would have to pass through 0."""
    same_sign = jnp.sign(first) * jnp.sign(second) > 0
    geometric = first * jnp.abs(second / first) ** fraction
    return jnp.where(same_sign, geometric, first + fraction * (second - first))
