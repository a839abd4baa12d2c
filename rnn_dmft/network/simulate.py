"""Simulate an ensemble of finite networks."""

import functools
import math
from typing import Any, Literal

import jax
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
from ..numerics.arrays import altered, concrete, epsilon
from ..numerics.compiling import compiled
from ..progress import progress_bar
from ..status import SolverError, Status
from .ensemble import Ensemble, Trial, centred
from .integration import Problem, Progress, begin, integrate
from .reservoir import Reservoir, input_channels, random_matrices
from .runs import Runs
from .start import Start, find_start, least_variance
from .stepping import Accuracy, longest_step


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
        key: a JAX random key, which fixes the networks, their start and their noise.
        two_time: also return each trial's C and Δ on ts × ts.
        independent: draw a matrix for each trial. By default trials share one, with random row
            signs, which has the same statistics and is many times faster.
        lyapunov: follow a tangent vector, for `Runs.lyapunov`. True perturbs the bulk at the
            given output, as the theory does; "closed_loop" lets it pass through the readout.
        keep_states: also return x at every time.
        warm_up: how long a steady start runs before t = 0. By default 20 time constants
            and four times the squared decay time, a square that is capped at `size`.
        tolerance: of each integration step. With noise, steps are also at most τ/16.
        progress: show a bar. By default one appears on a terminal or in a notebook.
        throw: raise on failure; otherwise give NaN and a status.
    """
    model, ts = in_working_precision(as_model(model)), as_times("ts", ts)
    size, trials = as_count("size", size), as_count("trials", trials)
    if lyapunov not in (False, True, "closed_loop"):
        raise ValueError(f'lyapunov must be True, False or "closed_loop", got {lyapunov!r}')
    relative = as_scalar("tolerance", tolerance, POSITIVE)
    _check_memory(model, len(ts), size, trials, independent, two_time, keep_states)
    if warm_up is not None:
        if model.initial_variance is not None:
            raise ValueError("warm_up belongs to the steady start; leave out initial_variance")
        warm_up = as_scalar("warm_up", warm_up, NON_NEGATIVE)

    start, steps, matrix_key, keys = _plan(model, ts, size, warm_up, as_key(key))
    if (known := concrete(steps)) is not None and known > _most_steps():
        raise ValueError(
            f"simulating to ts[-1] takes at least {known:.2g} steps, and {_most_steps():.2g} is "
            f"the limit in {known.dtype}; shorten ts or warm_up, or use rd.solve"
        )
    if known is not None:
        samples = 4 * float(known) * trials * math.prod(model.signal.shape)
        require_memory(
            "recording the error at every step", samples, "shorten ts, or use fewer trials"
        )
    connectivity = random_matrices(matrix_key, size, trials if independent else None)
    options = trials, lyapunov, two_time or keep_states
    own, times, accuracy, noise_key, state = _set_up(
        model, ts, start, steps, relative, connectivity, keys, *options
    )
    ensemble = Ensemble.of(model, connectivity, own, lyapunov == "closed_loop")

    with progress_bar(100, "simulate", progress, miniters=0) as bar:

        def report(time: float) -> None:
            first, last = np.asarray(times)[[0, -1]] * [2, 1]
            bar.update(int(100 * (time - first) / (last - first + 1e-300)) - bar.n)

        problem = Problem(ensemble, times, accuracy, noise_key, start.unbounded)
        state, pages = integrate(problem, state, report)

    runs = _collect(model, ts, start, state._replace(page=None), two_time, keep_states)
    networks = {"ensemble": ensemble, "final_states": state.trials.state}
    runs = altered(runs, model=model, residuals=pages, **networks)
    try:
        runs.status.check(throw)
    except SolverError as error:
        raise SolverError(f"{error} ({runs.failure})") from None
    return runs


def _most_steps() -> float:
    """Beyond this a run would take days, or its steps be lost in the rounding of its times."""
    return min(1e8, 0.25 / epsilon())


@functools.partial(compiled, static_argnums=2)
def _plan(
    model: Model, ts: Array, size: int, warm_up: Array | None, key: Array
) -> tuple[Start, Array, Array, Array]:
    """The start, the fewest steps that can do, the key of J, and those of u, the signs and x."""
    start = find_start(model, size)
    if warm_up is not None:
        start = start._replace(warm_up=warm_up)
    network_key, state_key = jax.random.split(key)
    steps = (start.warm_up + ts[-1]) / longest_step(model)
    keys = jax.random.split(network_key, 3)
    return start, steps, keys[0], jnp.concatenate([keys[1:], state_key[None]])


@functools.partial(compiled, static_argnums=(7, 8, 9))
def _set_up(
    model: Model,
    ts: Array,
    start: Start,
    steps: Array,
    relative: Array,
    connectivity: Array,
    keys: Array,
    trials: int,
    lyapunov: bool | str,
    keep_states: bool,
) -> tuple[dict[str, Any], Array, Accuracy, Array | None, Progress]:
    """Each trial's own arrays, the rest of the `Problem`, and the integration at its start."""
    size, outputs = connectivity.shape[-1], math.prod(model.signal.shape)
    # One draw serves all three, since each is slow to compile.
    count = trials * size
    normals = jax.vmap(lambda key: jax.random.normal(key, (count * max(outputs, 2),)))(keys)
    feedback = normals[0, : count * outputs].reshape(trials, size, outputs)
    signs = jnp.where(normals[1, :count] < 0, 1, -1).reshape(trials, size).astype(feedback.dtype)
    own = {"feedback": feedback, "input_weights": None, "signs": signs}
    if channels := input_channels(model):
        shape = trials, size, channels
        own["input_weights"] = jax.random.normal(jax.random.fold_in(keys[0], 1), shape)
    noise_key = None if model.noise is None else jax.random.fold_in(keys[2], 1)
    ensemble = Ensemble.of(model, connectivity, own, lyapunov == "closed_loop")

    def first(reservoir: Reservoir, noise: Array) -> Trial:
        state = reservoir.init(x=start.mean + jnp.sqrt(start.variance) * noise[0])
        return Trial(state, noise[1], jnp.zeros(())) if lyapunov else Trial(state, None, None)

    drawn = ensemble.map(first, normals[2, : 2 * count].reshape(trials, 2, size))
    # The first two times span the warm-up's second half.
    times = jnp.concatenate([start.warm_up * np.array([-0.5, 0]), ts])
    variance = least_variance(model, start, ts[-1])
    accuracy = Accuracy(relative, relative * jnp.sqrt(jnp.clip(variance, 1e-20, 1)))
    status = Status.first(
        invalid=~(model.valid() & valid_times(ts) & (start.warm_up >= 0) & (relative > 0)),
        bistable=start.several,
        diverged=~start.exists,
        too_many_steps=steps > _most_steps(),
    )
    problem = Problem(ensemble, times, accuracy, noise_key, start.unbounded)
    return (
        own,
        times,
        accuracy,
        noise_key,
        begin(problem, drawn, -start.warm_up, keep_states, status),
    )


@functools.partial(compiled, static_argnums=(4, 5))
def _collect(
    model: Model, ts: Array, start: Start, state: Progress, two_time: bool, keep_states: bool
) -> Runs:
    factor = jnp.where(state.status.ok, 1, jnp.nan)
    seen = jax.tree.map(lambda values: values[2:].swapaxes(0, 1) * factor, state.seen)
    grids: Any = None, None
    if two_time:
        grids = (x @ x.mT / x.shape[-1] for x in (model.activation(seen.x), centred(model, seen.x)))
    growth, initial_lyapunov = state.seen.growth, None
    if growth is not None and model.initial_variance is None:
        initial_lyapunov = factor * (growth[1] - growth[0]) / (start.warm_up / 2)
    chaotic = state.speed > start.least_speed
    return altered(
        Runs(model, ts, seen.output, seen.variance, seen.stability, *grids, chaotic=chaotic),
        mean=seen.mean,
        mean_rate=seen.mean_rate,
        growth=None if growth is None else seen.growth - seen.growth[:, :1],
        initial_lyapunov=initial_lyapunov,
        states=seen.x if keep_states else None,
        warm_up=start.warm_up,
        reached=jnp.where(start.exists & ~start.several, state.time, -jnp.inf),
        status=state.status,
    )


def _check_memory(
    model: Model, times: int, size: int, trials: int, independent: bool, two_time: bool, keep: bool
) -> None:
    memory = jax.eval_shape(lambda: model.rule.network_memory(size))
    state = size * (2 + math.prod(model.signal.shape)) + sum(
        m.size for m in jax.tree.leaves(memory)
    )
    # A Runge-Kutta step holds its stages twice, and a matrix product may pack a copy of J.
    numbers = size**2 * (1 + (trials if independent else 1)) + 24 * trials * state
    numbers += trials * size * input_channels(model)
    numbers += 4 * trials * times * size * (two_time or keep) + 3 * trials * times**2 * two_time
    remedy = "choose a smaller size, fewer trials" + (" or fewer times" if two_time or keep else "")
    require_memory(f"simulating {trials} trials of size {size:,}", numbers, remedy)
