"""Simulate an ensemble of finite networks."""

import math
from collections.abc import Callable
from typing import Any, Literal

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..checks import (
    NON_NEGATIVE,
    POSITIVE,
    as_count,
    as_key,
    as_scalar,
    as_times,
    require_memory,
    valid_times,
)
from ..model.model import Model, as_model, in_working_precision
from ..numerics.arrays import altered
from ..progress import progress_bar
from ..status import Status
from ..theory.driver import compiled
from ..theory.orbit import find_orbit
from ..theory.threshold import threshold
from .ensemble import Ensemble, Observation, Progress, Trial, advance
from .reservoir import Reservoir
from .runs import Runs
from .stepping import controller

WARM_UP_SEGMENTS, SEGMENTS = 4, 8  # the host regains control between them, to show progress


def simulate(
    model: Model,
    ts: ArrayLike | list[float],
    *,
    size: int,
    trials: int = 1,
    key: Array,
    two_time: bool = False,
    independent: bool = False,
    lyapunov: bool | Literal["closed_loop"] = False,
    keep_states: bool = False,
    warm_up: ArrayLike | None = None,
    tolerance: float = 1e-4,
    progress: bool | None = None,
    throw: bool = True,
) -> Runs:
    """Integrate `trials` networks of `size` units while they learn.

    Args:
        model, ts: as in `solve`.
        key: a JAX random key, which fixes the result.
        two_time: also return each trial's C and Δ on ts × ts.
        independent: draw a matrix for each trial. By default trials share one, with random row
            signs, which has the same statistics and is many times faster.
        lyapunov: follow a tangent vector, for `Runs.lyapunov`. True perturbs the bulk at the
            given output, as the theory does; "closed_loop" lets it pass through the readout.
        keep_states: also return x at every time.
        warm_up: how long a steady start runs before t = 0. By default four times the squared
            decay time (at most `size` time constants, beyond which it makes no difference).
        tolerance: of each integration step.
        progress: show a bar. By default one appears on a terminal or in a notebook.
        throw: raise on failure; otherwise give NaN and a status.
    """
    model, ts = in_working_precision(as_model(model)), as_times("ts", ts)
    size, trials = as_count("size", size), as_count("trials", trials)
    if lyapunov not in (False, True, "closed_loop"):
        raise ValueError(f'lyapunov must be True, False or "closed_loop", got {lyapunov!r}')
    relative = as_scalar("tolerance", tolerance, POSITIVE)
    _check_memory(model, len(ts), size, trials, independent, two_time, keep_states)
    network_key, state_key = jax.random.split(as_key(key))

    variance, duration, least_speed = _start(model, size)
    if warm_up is not None:
        if model.initial_variance is not None:
            raise ValueError("warm_up belongs to the steady start; leave out initial_variance")
        duration = as_scalar("warm_up", warm_up, NON_NEGATIVE)
    valid = model.valid() & valid_times(ts)
    ensemble = Ensemble.draw(
        model, size, trials, network_key, independent, lyapunov == "closed_loop"
    )
    current = _first_trials(ensemble, variance, state_key, bool(lyapunov))
    absolute = relative * jnp.sqrt(jnp.clip(variance, 1e-20, 1))
    stepping = controller(model, relative, absolute)

    # Evenly spaced times join the user's, so that no segment is very long.
    per_segment = math.ceil(len(ts) / SEGMENTS) + 1
    filler = ts[-1] * np.linspace(0, 1, SEGMENTS * per_segment - len(ts))
    order = jnp.argsort(jnp.append(ts, filler))
    times = jnp.append(ts, filler)[order].reshape(SEGMENTS, per_segment)
    steady = model.initial_variance is None
    # The warm-up saves as often as a segment does, so that both share one compilation.
    earlier = duration * np.linspace(-1, 0, WARM_UP_SEGMENTS * per_segment).reshape(-1, per_segment)

    def segment(carry: Progress, plan: tuple[Array, Array]) -> tuple[Progress, Observation]:
        return advance(ensemble, carry, *plan, stepping, two_time or keep_states)

    bar = progress_bar(SEGMENTS + steady * WARM_UP_SEGMENTS, "simulate", progress)
    with bar:
        carry = Progress(
            current, jnp.where(valid, -duration, 0), jnp.asarray(stepping.dtmax) / 2, valid
        )
        initial_lyapunov = None
        if steady:
            carry, seen = _scan(segment, carry, (earlier, jnp.zeros(len(earlier), bool)), bar)
            if seen.growth is not None:
                late = len(seen.growth) // 2
                initial_lyapunov = (seen.growth[-1] - seen.growth[late]) / -earlier.ravel()[late]
        chaotic = _speed(ensemble, carry.trials) > least_speed
        (current, _, _, ok), seen = _scan(segment, carry, (times, jnp.ones(SEGMENTS, bool)), bar)

    status = Status.first(invalid=~valid, step_too_small=~ok)
    status.check(throw)
    wanted, factor = jnp.argsort(order)[: len(ts)], jnp.where(ok, 1, jnp.nan)
    seen = jax.tree.map(lambda values: values[wanted].swapaxes(0, 1) * factor, seen)
    correlation = covariance = None
    if two_time:
        correlation, covariance = (x @ x.mT / size for x in (model.activation(seen.x), seen.x))
    runs = Runs(
        model, ts, seen.output, seen.variance, seen.stability, correlation, covariance, chaotic
    )
    return altered(
        runs,
        growth=None if seen.growth is None else seen.growth - seen.growth[:, :1],
        initial_lyapunov=initial_lyapunov,
        states=seen.x if keep_states else None,
        ensemble=ensemble,
        final_states=current.state,
        warm_up=duration,
        status=status,
    )


def _scan(function: Callable, carry: Any, plans: tuple[Array, Array], bar: Any) -> tuple[Any, Any]:
    """`lax.scan` with its results joined in time, run from the host unless it is being traced."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((carry, plans))):
        carry, results = jax.lax.scan(function, carry, plans)
        return carry, jax.tree.map(lambda stack: stack.reshape(-1, *stack.shape[2:]), results)
    results = []
    for plan in zip(*plans, strict=True):
        carry, result = jax.block_until_ready(function(carry, plan))
        results.append(result)
        bar.update()
    return carry, jax.tree.map(lambda *parts: jnp.concatenate(parts), *results)


def _check_memory(
    model: Model, times: int, size: int, trials: int, independent: bool, two_time: bool, keep: bool
) -> None:
    memory = jax.eval_shape(lambda: model.rule.network_memory(size))
    state = size * (2 + math.prod(model.signal.shape)) + sum(
        m.size for m in jax.tree.leaves(memory)
    )
    # A Runge-Kutta step holds its stages twice, and a matrix product may pack a copy of J.
    numbers = size**2 * (1 + (trials if independent else 1)) + 24 * trials * state
    numbers += 4 * trials * times * size * (two_time or keep) + 3 * trials * times**2 * two_time
    remedy = "choose a smaller size, fewer trials" + (" or fewer times" if two_time or keep else "")
    require_memory(f"simulating {trials} trials of size {size:,}", numbers, remedy)


@compiled
def _start(model: Model, size: int) -> tuple[Array, Array, Array]:
    """The variance to draw x with, the warm-up, and the mean square x' of a network at a halt."""
    orbit = jax.lax.stop_gradient(find_orbit(model, threshold(model), jnp.zeros(())))
    least_speed = jnp.where(orbit.chaotic, 0.01 * orbit.variance / orbit.decay_time**2, jnp.inf)
    if model.initial_variance is not None:
        return model.initial_variance, jnp.zeros(()), least_speed
    # The memory of the draw fades over the square of the decay time, in time constants.
    fading = jnp.minimum((orbit.decay_time / model.time_constant) ** 2, size)
    duration = jnp.where(orbit.variance > 0, model.time_constant * (20 + 4 * fading), 0)
    return orbit.variance, jax.lax.stop_gradient(duration), least_speed


@eqx.filter_jit
def _first_trials(ensemble: Ensemble, variance: Array, key: Array, tangent: bool) -> Trial:
    def first(reservoir: Reservoir, noise: Array) -> Trial:
        state = reservoir.init(x=jnp.sqrt(variance) * noise[0])
        return Trial(state, noise[1], jnp.zeros(())) if tangent else Trial(state, None, None)

    trials, size = ensemble.networks.signs.shape
    return ensemble.map(first, jax.random.normal(key, (trials, 2, size)))


@jax.jit
def _speed(ensemble: Ensemble, trials: Trial) -> Array:
    return jnp.mean(ensemble(0.0, trials, jnp.array(False)).state.x ** 2, axis=-1)
