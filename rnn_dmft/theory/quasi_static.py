"""The slow-learning approximation, as users call it. The equations are in `climb`."""

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ..checks import as_times, require_memory, valid_times
from ..model.model import Model
from ..numerics.arrays import altered, norm, ratio, select
from ..numerics.compiling import compiled
from ..results import Columns, Result, curves, scalars, to_dataset
from ..status import Status
from .bulk import Bulk
from .climb import (
    covered_climb,
    fast_integral,
    field_at,
    orbits_at,
    plateau_correlation,
    slow_coverage,
)
from .driver import Answer, attempt, masked
from .orbit_search import orbit_from_edge
from .resolution import Resolution
from .threshold import critical_field, threshold

if TYPE_CHECKING:
    import xarray


class QuasiStatic(Result):
    """The slow-learning prediction at the times `ts`.

    Attributes:
        output, variance, stability: as in a `Solution`. The output starts from the value that
            fast correlations give it at once, not from 0.
        critical_time: the approximation's t_c.
        fast_integral: M, the integral over lags of the fast part of C.
        plateau, fast, correlation: the slow part of C(t, s), the fast part, and their sum, on
            ts × ts; None without `two_time`.
    """

    model: Model
    ts: Array
    output: Array
    variance: Array
    stability: Array
    critical_time: Array
    fast_integral: Array
    plateau: Array | None
    fast: Array | None
    correlation: Array | None
    status: Status

    def columns(self) -> Columns:
        names = "output", "variance", "stability", "fast_integral", "plateau", "fast", "correlation"
        return curves(self, names) | scalars(self, "critical_time")

    def to_xarray(self) -> "xarray.Dataset":
        return to_dataset(self, method="quasi_static")

    def _summary(self) -> dict[str, object]:
        return {"critical_time": self.critical_time, "output": self.output}


def quasi_static(
    model: Model, ts: ArrayLike | list[float], two_time: bool = False, throw: bool = True
) -> QuasiStatic:
    """The paper's approximation for slow learning, at a cost that does not depend on the rate.

    It covers a chaotic network, a constant target and the delta rule, and takes the start to be
    forgotten. At gain 1.3 its t_c is 27% early at rate 1e-2, and about 2% at rate 3e-4.
    """
    ts = as_times("ts", ts)
    if two_time:
        require_memory(
            f"two_time=True at {len(ts)} times", 30 * len(ts) ** 2, "ask for fewer times"
        )
    require_memory(f"quasi_static at {len(ts):,} times", 200 * len(ts), "ask for fewer times")
    result = attempt(_quasi_static, model, throw, ts, bool(two_time), covered=slow_coverage)
    return altered(result, ts=ts)  # known times stay known under jit


@partial(compiled, quick=False, static_argnums=(1, 3))
def _quasi_static(model: Model, resolution: Resolution, ts: Array, two_time: bool) -> QuasiStatic:
    bulk = Bulk.plain(model, resolution)
    edge, target = threshold(bulk), model.signal.at(0.0)
    chaotic = critical_field(bulk, edge).value > 0
    # A vanishing feedback scale stands in for none, since the climb is measured in σŷ.
    scale = jnp.maximum(jnp.abs(model.feedback_scale), 1e-9 * jnp.sqrt(edge.variance) + 1e-30)
    idle = (model.learning_rate == 0) | (norm(target) == 0)
    at_rest = ~chaotic & (model.activation(jnp.zeros(())) == 0)
    if model.initial_variance is not None:
        at_rest &= model.initial_variance == 0
        chaotic &= (model.initial_variance > 0) | (model.activation(jnp.zeros(())) != 0)
    moving = chaotic & ~idle

    gated, path = covered_climb(
        model.replace(feedback_scale=scale), resolution, edge, moving, beyond=True
    )
    fields, critical_time = field_at(gated, path, select(moving, ts, lax.stop_gradient(ts)))
    fields = jnp.where(moving, fields, 0)
    critical_time = jnp.where(moving, critical_time, jnp.where(chaotic, jnp.inf, 0))
    direction = target / jnp.where(idle, 1, norm(target))
    output = jnp.outer(fields / scale, direction).reshape(len(ts), *model.signal.shape)

    orbits = orbits_at(bulk, edge, fields)
    integral = jax.vmap(lambda orbit: fast_integral(bulk, orbit))(orbits)
    plateau = fast = correlation = None
    if two_time:
        plateau = plateau_correlation(bulk, fields, orbits)
        # The fast part is that of the state at the later time.
        covariance = jax.vmap(lambda orbit, t: orbit.autocovariance(t - ts))(orbits, ts)
        variance = orbits.variance[:, None]
        fast = bulk.phi.kernel(covariance, variance, variance) - jnp.diagonal(plateau)[:, None]
        fast = jnp.tril(fast) + jnp.tril(fast, -1).T
        correlation = plateau + fast

    status = Status.first(invalid=~valid_times(ts)).then(slow_coverage(model)).then(edge.status)
    status = status.then(Status.first(not_covered=~chaotic & ~at_rest)).then(path.status)
    values = (
        output,
        orbits.variance,
        model.gain**2 * orbits.square_slope,
        critical_time,
        integral,
        plateau,
        fast,
        correlation,
    )
    return QuasiStatic(model, ts, *masked(status, values, model), status)


def incubation_time(model: Model, throw: bool = True) -> Array:
    """The limit of t_c as α → 0, for an odd activation: 1 / (2 κ M(0) (α σ ŷ*)²).

    Here κ = (E φ')² / (1 - g² (E φ')²). At gain 1.3 it is 0.00377753 / (α σ ŷ*)². It is how long
    the output takes to leave zero, whether or not it goes on to reach ŷ_c.
    """
    return attempt(_incubation_time, model, throw, covered=slow_coverage).value


@partial(compiled, static_argnums=1)
def _incubation_time(model: Model, resolution: Resolution) -> Answer:
    bulk = Bulk.plain(model, resolution)
    orbit = orbit_from_edge(bulk, threshold(bulk), None)
    gated, orbit = select(orbit.chaotic, (model, orbit), lax.stop_gradient((model, orbit)))
    # 1 - g²(Eφ')² is -V''(0), which the decay time holds without cancellation.
    found = gated.activation.moments(orbit.variance)
    amplification = (found.mean_slope * orbit.decay_time / gated.time_constant) ** 2
    drive = gated.learning_rate * gated.feedback_scale * norm(gated.signal.at(0.0))
    time = ratio(
        1 / (2 * amplification * fast_integral(Bulk.plain(gated, resolution), orbit)), drive**2
    )
    biased = orbit.chaotic & (orbit.plateau > 1e-9 * orbit.variance)
    status = slow_coverage(model).then(orbit.status).then(Status.first(not_covered=biased))
    return Answer(masked(status, jnp.where(orbit.chaotic, time, 0), model), status)
