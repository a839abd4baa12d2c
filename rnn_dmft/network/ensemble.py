"""Many networks as one system of equations, with their tangent dynamics."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ..model.model import Model
from .reservoir import NetworkState, Reservoir, random_matrix
from .stepping import Watchful


class Trial(NamedTuple):
    """A network's state, a tangent vector of unit size, and the log of how much that has grown."""

    state: NetworkState
    tangent: Array | None
    growth: Array | None


class Ensemble(eqx.Module):
    """Trials that share one matrix J, or have one each.

    When shared, trial r is coupled by D_r J with D_r a diagonal of random signs. Each D_r J is
    exactly a Gaussian matrix, yet all trials step with one matrix product, which reads J once.

    Attributes:
        networks: a `Reservoir` whose feedback and signs have a first axis of trials.
        closed_loop: whether a perturbation also passes through the readout.
    """

    networks: Reservoir
    closed_loop: bool = eqx.field(static=True)

    @staticmethod
    def draw(
        model: Model, size: int, trials: int, key: Array, independent: bool, closed_loop: bool
    ) -> "Ensemble":
        matrix_key, feedback_key, sign_key = jax.random.split(key, 3)
        if independent:
            keys = jax.random.split(matrix_key, trials)
            connectivity = jax.lax.map(lambda key: random_matrix(key, size), keys)
        else:
            connectivity = random_matrix(matrix_key, size)
        feedback = jax.random.normal(feedback_key, (trials, size, math.prod(model.signal.shape)))
        signs = jax.random.rademacher(sign_key, (trials, size), feedback.dtype)
        networks = eqx.tree_at(_arrays, Reservoir(model, 1, key), (connectivity, feedback, signs))
        return Ensemble(networks, closed_loop)

    def map(self, function: Callable[..., Any], *per_trial: Any) -> Any:
        """`function(reservoir, *arguments)` for every trial."""

        def one(arrays: tuple[Array, ...], *arguments: Any) -> Any:
            return function(eqx.tree_at(_arrays, self.networks, arrays), *arguments)

        axes = 0 if self.networks.connectivity.ndim == 3 else None, 0, 0
        return jax.vmap(one, (axes, *[0] * len(per_trial)))(_arrays(self.networks), *per_trial)

    def member(self, index: int) -> Reservoir:
        connectivity, feedback, signs = _arrays(self.networks)
        matrix = connectivity[index] if connectivity.ndim == 3 else connectivity
        return eqx.tree_at(_arrays, self.networks, (matrix, feedback[index], signs[index]))

    def __call__(self, t: Any, trials: Trial, learning: Array) -> Trial:
        def derivative(reservoir: Reservoir, trial: Trial) -> Trial:
            state, tangent, _ = trial
            if tangent is None:
                return Trial(reservoir(t, state, learning), None, None)

            def velocity(x: Array) -> Array:
                seen = NetworkState(x, state.readout) if self.closed_loop else state
                return reservoir.velocity(x, reservoir.output(seen))

            # Taking out the growth as it happens keeps the tangent at unit size.
            stretched = jax.jvp(velocity, (state.x,), (tangent,))[1]
            rate = (tangent @ stretched) / (tangent @ tangent)
            return Trial(reservoir(t, state, learning), stretched - rate * tangent, rate)

        return self.map(derivative, trials)


def _arrays(reservoir: Reservoir) -> tuple[Array, Array, Array]:
    return reservoir.connectivity, reservoir.feedback, reservoir.signs


class Progress(NamedTuple):
    """Where an integration stands: its time, a step size that has served, and its success."""

    trials: Trial
    time: Array
    step: Array
    ok: Array


class Observation(NamedTuple):
    """What is saved of each trial at each time."""

    output: Array
    variance: Array
    stability: Array
    growth: Array | None
    x: Array | None


@eqx.filter_jit
def advance(
    ensemble: Ensemble,
    progress: Progress,
    ts: Array,
    learning: Array,
    stepping: Watchful,
    keep_states: bool,
) -> tuple[Progress, Observation]:
    """Integrate on to ts[-1], unless that has already failed. Also returns what was seen at ts."""
    model, (trials, start, step, ok) = ensemble.networks.model, progress
    ts = jnp.where(ok, ts, start)

    def observe(reservoir: Reservoir, trial: Trial) -> Observation:
        x = trial.state.x
        stability = model.gain**2 * jnp.mean(model.activation.slope(x) ** 2)
        kept = x if keep_states else None
        return Observation(
            reservoir.output(trial.state), jnp.mean(x**2), stability, trial.growth, kept
        )

    jumps = jnp.append(
        model.signal.breaks(), jnp.inf if model.learning_stop is None else model.learning_stop
    )
    longest = jnp.minimum(1 / (model.learning_rate + 1e-30), stepping.next_pulse(start) - start)
    saves = diffrax.SubSaveAt(ts=ts, fn=lambda t, y, args: ensemble.map(observe, y))
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(ensemble),
        diffrax.Tsit5(),
        start,
        ts[-1],
        jnp.minimum(step, longest),
        trials,
        learning,
        saveat=diffrax.SaveAt(subs=[saves, diffrax.SubSaveAt(t1=True)]),
        stepsize_controller=diffrax.ClipStepSizeController(stepping, jump_ts=jumps),
        adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints=32),
        max_steps=None,
        throw=False,
    )
    assert solution.ys is not None
    seen, final = solution.ys
    steps = solution.stats["num_accepted_steps"]
    step = jax.lax.stop_gradient(jnp.where(steps > 2, (ts[-1] - start) / steps, step))
    ok &= solution.result == diffrax.RESULTS.successful
    return Progress(jax.tree.map(lambda leaf: leaf[0], final), ts[-1], step, ok), seen
