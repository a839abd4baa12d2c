"""Simulated trials, their critical times, and their alignment."""

import warnings
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..checks import FINITE, NON_NEGATIVE, Range, as_array, as_scalar, as_times
from ..model.model import Model, as_model
from ..model.targets.base import Target
from ..numerics.arrays import altered, concrete, norm
from ..numerics.compiling import compiled
from ..results import CURVES, Columns, Result, curves, to_dataset, with_means
from ..status import Status, listening
from ..theory.critical import critical_feedback
from ..theory.times import critical_time, transition
from .ensemble import Ensemble
from .reservoir import NetworkState, Reservoir
from .residuals import Residuals, sampled_page, squared_error

if TYPE_CHECKING:
    import xarray

MEASURED = Range("finite, or NaN where missing", lambda x: abs(x) != np.inf)


class Runs(Result):
    """Trials of finite networks, from `simulate` or from your own simulator.

    Args:
        model, ts: what was simulated, and the times of the samples.
        output: shape (trials, len(ts)), with a last axis if the target is a vector.
        variance, stability, mean, mean_rate: shape (trials, len(ts)).
        correlation, covariance: shape (trials, len(ts), len(ts)).
        chaotic: which trials were chaotic before learning; by default all. `simulate` marks
            those that had come to a halt, or whose model is not chaotic.

    Attributes:
        growth: with `lyapunov`, the log of a tangent vector's growth since ts[0].
        initial_lyapunov: with `lyapunov`, the exponents over the warm-up's second half.
        states: with `keep_states`, x of shape (trials, len(ts), size).
        ensemble, final_states: the networks at ts[-1]; see `network`.
        reached: the time at which the integration ended: ts[-1], unless it failed.
        residuals: ŷ* - ŷ within every step, for `error`.
        shifts, peaks: how far `aligned` has moved each trial, and its largest |ŷ| before that.
    """

    model: Model
    ts: Array
    output: Array
    variance: Array | None
    stability: Array | None
    correlation: Array | None
    covariance: Array | None
    chaotic: Array
    status: Status
    mean: Array | None
    mean_rate: Array | None
    growth: Array | None = None
    initial_lyapunov: Array | None = None
    states: Array | None = None
    ensemble: Ensemble | None = None
    final_states: NetworkState | None = None
    warm_up: Array | None = None
    reached: Array | None = None
    residuals: tuple[Residuals, ...] | None = None
    shifts: Array | None = None
    peaks: Array | None = None

    def __init__(
        self,
        model: Model,
        ts: Any,
        output: Any,
        variance: Any = None,
        stability: Any = None,
        correlation: Any = None,
        covariance: Any = None,
        chaotic: Any = None,
        mean: Any = None,
        mean_rate: Any = None,
    ) -> None:
        self.model, self.ts, self.status = as_model(model), as_times("ts", ts), Status.first()
        trials, times = len(np.shape(output)) and len(output), len(self.ts)

        def checked(name: str, values: Any, *shape: int) -> Any:
            if values is None and name != "output":
                return None
            array = as_array(name, values, MEASURED, None)
            if array.shape != (trials, times, *shape) or not trials:
                wanted = ", ".join(map(str, ("trials", times, *shape)))
                raise ValueError(f"{name} must have shape ({wanted}), got {array.shape}")
            return array

        self.output = checked("output", output, *model.signal.shape)
        self.variance = checked("variance", variance)
        self.stability = checked("stability", stability)
        self.mean, self.mean_rate = checked("mean", mean), checked("mean_rate", mean_rate)
        self.correlation = checked("correlation", correlation, times)
        self.covariance = checked("covariance", covariance, times)
        self.chaotic = jnp.ones(trials, bool) if chaotic is None else jnp.asarray(chaotic, bool)
        if self.chaotic.shape != (trials,):
            raise ValueError(f"chaotic must have one entry per trial, got {self.chaotic.shape}")

    @property
    def trials(self) -> int:
        return len(self.output)

    @property
    def failure(self) -> str:
        """When a failed simulation stopped, in words."""
        time = float(np.nan if self.reached is None else self.reached)
        if time == -np.inf:
            return "before t = 0, so there is no single steady start"
        return f"at t = {time + 0.0:.6g}" + (", in the warm-up" if time < 0 else "")

    def network(self, trial: int) -> tuple[Reservoir, NetworkState]:
        """One trial's network and its state at ts[-1], to inspect or to run further."""
        if self.ensemble is None:
            raise ValueError("these runs hold no networks; those of rd.simulate do")
        index = range(self.trials)[trial]
        return self.ensemble.member(index), jax.tree.map(lambda x: x[index], self.final_states)

    @property
    def critical_times(self) -> Array:
        """When each trial's |ŷ| last rose through ŷ_c, between samples.

        It is `inf` for a trial that ends below, and NaN for one that crossed before ts[0], or
        where the theory has no ŷ_c for the model.
        """
        self.model.constant_target("a critical time")
        return _crossings(self.ts, self.output, self._level())[0]

    def _level(self) -> Array:
        """ŷ_c, or NaN. Networks can run where the theory gives up, so that is no failure here."""
        with listening():
            return jnp.where(self.ok, critical_feedback(self.model), jnp.nan)

    @property
    def counts(self) -> dict[str, int]:
        """All trials, those with no critical time by its reason, and those not chaotic."""
        counts = {"trials": self.trials}
        if not isinstance(self.model.target, Target) and not np.isnan(level := self._level()):
            if self.shifts is None:
                times, peaks = _crossings(self.ts, self.output, level)
            else:  # a trial's shift is inf or NaN where its time was
                times, peaks = self.shifts, self.peaks
            crossed = np.asarray(peaks) >= float(level)
            counts["never_crossed"] = int(np.sum(np.isinf(times) & ~crossed))
            if fell := int(np.sum(np.isinf(times) & crossed)):
                counts["fell_back"] = fell
            if early := int(np.sum(np.isnan(times))):
                counts["crossed_before_first_sample"] = early
        return counts | {"not_chaotic": int(np.sum(~np.asarray(self.chaotic)))}

    def quantiles(self, levels: ArrayLike | tuple[float, ...] = (0.25, 0.5, 0.75)) -> np.ndarray:
        """Quantiles of the critical times over all trials, with `inf` for one that never came."""
        return np.quantile(self.critical_times, np.asarray(levels), method="inverted_cdf")

    def aligned(self, time: ArrayLike | None = None) -> "Runs":
        """The trials, each shifted to cross ŷ_c at `time`: by default the theory's t_c.

        Samples shifted in from outside the run are NaN, as are trials that never crossed.
        Two-time arrays and networks are left behind. Where the theory has ŷ_c but no t_c, the
        default is the trials' median. Where it has no ŷ_c, a warning says that none is shifted.
        """
        self.model.constant_target("a critical time")
        if jnp.isnan(self._level()) and (refusal := self._refusal()):
            warnings.warn(f"there is no ŷ_c to align the trials on; {refusal}", stacklevel=2)
            return self
        own, peaks = _crossings(self.ts, self.output, critical_feedback(self.model))
        time = self._common_time(own) if time is None else time
        shifts = as_scalar("time", time, NON_NEGATIVE) - own

        def shift(values: Array, amount: Array) -> Array:
            def column(values: Array) -> Array:
                return jnp.interp(self.ts - amount, self.ts, values, jnp.nan, jnp.nan)

            return jnp.apply_along_axis(column, 0, values)

        names = "output", "variance", "stability", "mean", "mean_rate"
        series = {name: getattr(self, name) for name in names}
        series = jax.tree.map(lambda values: jax.vmap(shift)(values, shifts), series)
        runs = Runs(self.model, self.ts, **series, chaotic=self.chaotic)
        return altered(runs, shifts=shifts, peaks=peaks, status=self.status)

    def _refusal(self) -> str | None:
        """Why the theory of t_c does not cover the model, if it does not."""
        status = transition(self.model, 0.0, throw=False).status
        return status.message if status.failed_with("not_covered") else None

    def _common_time(self, own: Array) -> Array:
        if self._refusal():
            return jnp.nan_to_num(jnp.nanmedian(jnp.where(jnp.isfinite(own), own, jnp.nan)))
        limits = self.model.learning_stop, self.model.schedule, self.model.terms
        plain = all(part is None for part in limits) and not self.model.weight_decay
        time = critical_time(self.model, None if plain else self.ts[-1])
        if jnp.isinf(time):
            raise ValueError("in theory this model stays chaotic; pass the time= to align on")
        return time

    def error(self, start: ArrayLike | None = None, end: ArrayLike | None = None) -> Array:
        """Each trial's root mean square of |ŷ* - ŷ| between two times; by default over all `ts`.

        `simulate` records every step, so the accuracy does not depend on `ts`, and the window may
        start before ts[0]. Under `jit`, `vmap` or `grad` it records 16,384 steps, or twice as
        many with noise, and a later window gives NaN. For your own arrays, and for aligned runs,
        this is the trapezoid rule on the samples.
        """
        pages = self.residuals
        start, end = self._window(start, end, self.ts[0] if pages is None else 0.0)
        if pages is None:
            outputs = self.output.reshape(self.trials, len(self.ts), -1)
            pages = (sampled_page(self.ts, self.model.signal.at(self.ts) - outputs),)
        total = sum(squared_error(page, start, end) for page in pages)
        known = self.ok & (pages[0].spans[0, 0] <= start) & (start < end)
        known &= end <= jnp.max(pages[-1].spans)
        return jnp.sqrt(total / (end - start)) * jnp.where(known, 1, jnp.nan)

    def _window(self, start: Any, end: Any, earliest: Any) -> tuple[Array, Array]:
        start = self.ts[0] if start is None else as_scalar("start", start, FINITE)
        end = self.ts[-1] if end is None else as_scalar("end", end, FINITE)
        known = concrete(jnp.array([earliest, start, end, self.ts[-1]]))
        if known is not None and not known[0] <= known[1] < known[2] <= known[3]:
            raise ValueError(
                f"start and end must be in order and within ts, from {known[0]:g} to "
                f"{known[3]:g}, got {known[1]:g} and {known[2]:g}"
            )
        return start, end

    def lyapunov(self, start: ArrayLike | None = None, end: ArrayLike | None = None) -> Array:
        """Each trial's largest Lyapunov exponent between two times; by default over all `ts`."""
        if self.growth is None:
            raise ValueError("no tangent vector was followed; pass lyapunov=True to rd.simulate")
        window = jnp.array(self._window(start, end, self.ts[0]))
        growth = jax.vmap(lambda growth: jnp.interp(window, self.ts, growth))(self.growth)
        return (growth[:, 1] - growth[:, 0]) / (window[1] - window[0])

    def columns(self) -> Columns:
        names = *with_means(self.model, CURVES), "growth", "chaotic", "initial_lyapunov", "shifts"
        columns = curves(self, names, ("trial",))
        if not isinstance(self.model.target, Target):
            columns["critical_time"] = ("trial",), self.critical_times
        return columns

    def to_xarray(self) -> "xarray.Dataset":
        settings: dict[str, Any] = dict(self.counts)
        if self.ensemble is not None:
            matrix = self.ensemble.networks.connectivity
            settings["size"], settings["warm_up"] = matrix.shape[-1], float(self.warm_up or 0)
            settings["matrices"] = "independent" if matrix.ndim == 3 else "shared"
        return to_dataset(self, **settings)

    def _summary(self) -> dict[str, object]:
        if self.ts.ndim > 1 or concrete(self.output) is None:
            return {"output": self.output}
        summary: dict[str, object] = {"start": self.model.start, **self.counts}
        if "never_crossed" in summary:
            summary["critical_time_quartiles"] = self.quantiles()
        if self.reached is not None and not self.ok:
            summary["stopped"] = self.failure
        elif self.variance is not None and self.ts[-1] and not np.any(np.asarray(self.variance)):
            summary["hint"] = (
                "the network starts at rest and has no activity to learn from; "
                "set initial_variance= above 0"
            )
        return summary


@compiled
def _crossings(ts: Array, output: Array, level: Array) -> tuple[Array, Array]:
    """Each trial's last rise through the level, and its largest |ŷ|."""
    sizes = norm(output.reshape(len(output), len(ts), -1))
    times = jax.vmap(_last_rise, (None, 0, None))(ts, sizes, level)
    return jnp.where(jnp.isnan(level), jnp.nan, times), jnp.nanmax(sizes, axis=1)


def _last_rise(ts: Array, sizes: Array, level: Array) -> Array:
    index = jnp.arange(len(ts))
    below = jnp.max(jnp.where(sizes < level, index, -1))
    above = jnp.min(jnp.where((sizes >= level) & (index > below), index, len(ts)))
    fraction = (level - sizes[below]) / (sizes[above] - sizes[below])
    unseen = jnp.where(ts[above] == 0, 0, jnp.nan)
    time = jnp.where(below < 0, unseen, ts[below] + fraction * (ts[above] - ts[below]))
    return jnp.where(level == 0, 0, jnp.where(above < len(ts), time, jnp.inf))
