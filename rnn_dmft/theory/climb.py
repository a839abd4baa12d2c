"""The slow-learning approximation, in which the network is stationary at every output.

C(t, s) splits into a fast part, whose integral over lags is M, and a plateau C_p:

    ŷ = α e M(ŷ) + ∫ C_p(ŷ, ŷ') dμ(ŷ'),        dμ = α e dt,   e = ŷ* - ŷ.

With ŷ as the variable this is linear in μ, and time follows by quadrature, so the cost does not
depend on α. The output climbs in two legs, to ŷ_c and beyond it. On the first ŷ = ŷ_c / cosh w
and on the second ŷ = ŷ_c cosh w: geometric far from ŷ_c, and smooth at M's square root there.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..model.model import Model
from ..model.rules.delta import DeltaRule
from ..model.targets.base import Target
from ..numerics.arrays import epsilon, is_double, norm, select
from ..numerics.collocation import interpolation_matrix, lagrange, radau
from ..numerics.linear import inverse
from ..numerics.roots import bracketed_root
from ..status import Status
from .bulk import Bulk
from .driver import Answer, coverage
from .orbit import Orbit
from .orbit_search import orbit_from_edge
from .resolution import Resolution, default_tolerance
from .threshold import Threshold, critical_field

NODES = 5
ORBITS_AT_ONCE = 256


def _edges() -> np.ndarray:
    """Panel edges as fractions of a leg, from its end at ŷ_c, where the plateau has a cusp."""
    return np.concatenate([[0], 0.07 * 0.5 ** np.arange(4, 0, -1), np.linspace(0.27, 1, 12) ** 2])


def slow_coverage(model: Model) -> Status:
    """The approximation needs a readout that only accumulates, by the delta rule."""
    return coverage(
        model,
        lambda term: term.name == "feedback",
        a_nonconstant_target=isinstance(model.target, Target),
        this_rule=not isinstance(model.rule, DeltaRule),
        ReLU=model.activation.kinked,
        weight_decay=model.weight_decay != 0,
    )


def fast_integral(bulk: Bulk, orbit: Orbit) -> Array:
    """M = ∫ (C(τ) - C∞) dτ over positive lags. The Δ'' in g²C = Δ - Δ'' - b² integrates to 0."""
    return orbit.area / jnp.where(orbit.chaotic, bulk.gain, 1) ** 2


def plateau_covariance(bulk: Bulk, products: Array, left: Orbit, right: Orbit) -> Array:
    """The smallest root of Δ = g² C + b₁b₂ between two stationary states.

    `products` is b₁b₂. Between equal states the root is their plateau, and by the Cauchy-Schwarz
    inequality it is never above the geometric mean of the two plateaus.
    """

    def balance(covariance: Array) -> Array:
        kernel = bulk.phi.kernel(covariance, left.variance, right.variance)
        return covariance - bulk.gain**2 * kernel - products

    bound = lax.stop_gradient(jnp.sqrt(left.plateau) * jnp.sqrt(right.plateau))
    return bracketed_root(balance, jnp.zeros_like(bound), bound, bound * (1 - 1e-3))


def plateau_correlation(bulk: Bulk, fields: Array, orbits: Orbit) -> Array:
    """C_p between all pairs of a row of states, whose static fields are `fields`."""
    left = jax.tree.map(lambda leaf: leaf[:, None], orbits)
    right = jax.tree.map(lambda leaf: leaf[None], orbits)
    products = jnp.outer(fields, fields)
    # Between equal states the root can be double. It is known, and the search is spared it.
    same = fields[:, None] == fields
    covariance = plateau_covariance(bulk, jnp.where(same, products / 2, products), left, right)
    covariance = jnp.where(same, (left.plateau + right.plateau) / 2, covariance)
    return bulk.phi.kernel(covariance, left.variance, right.variance)


def orbits_at(bulk: Bulk, edge: Threshold, fields: Array) -> Orbit:
    one = partial(orbit_from_edge, bulk, edge)
    if len(fields) <= ORBITS_AT_ONCE:
        return jax.vmap(one)(fields**2)
    # A search holds 200 kB, so a long row is taken in padded batches.
    batches = jnp.pad(fields**2, (0, -len(fields) % ORBITS_AT_ONCE)).reshape(-1, ORBITS_AT_ONCE)
    orbits = lax.map(jax.checkpoint(jax.vmap(one)), batches)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[: len(fields)], orbits)


class Path(NamedTuple):
    """The climb of the static field b = σ|ŷ|, panel by panel.

    Attributes:
        critical, goal: b_c and σ|ŷ*|.
        edges: the panel edges in the coordinate, which is -w on the first leg and w on the second.
        density: dμ per unit of the coordinate, at each panel's Radau nodes.
    """

    critical: Array
    goal: Array
    edges: Array
    density: Array
    status: Status


def _field(critical: Array, coordinate: Array) -> Array:
    stretch = jnp.cosh(coordinate)
    return critical * jnp.where(coordinate < 0, 1 / stretch, stretch)


def _coordinate(critical: Array, field: Array) -> Array:
    stretch = jnp.maximum(jnp.maximum(field / critical, critical / field), 1 + 2 * epsilon())
    return jnp.where(field < critical, -1, 1) * jnp.arccosh(stretch)


def _nodes(edges: Array) -> Array:
    return edges[:-1, None] + jnp.diff(edges)[:, None] * radau(NODES).nodes


def climb(model: Model, bulk: Bulk, edge: Threshold, goal: Array, beyond: bool) -> Path:
    """Solve for μ up to the field `goal`. Without `beyond`, stop at b_c."""
    critical, rule = critical_field(bulk, edge).value, radau(NODES)
    top = _coordinate(critical, goal)
    turn = jnp.minimum(top, 0)

    def unexplained(coordinate: Array, orbit: Orbit) -> Array:
        """The part of the field that the fast correlations do not give."""
        field = _field(critical, coordinate)
        return field - model.learning_rate * (goal - field) * fast_integral(bulk, orbit)

    def at_start(coordinate: Array) -> Array:
        field = _field(critical, coordinate)
        return unexplained(coordinate, orbit_from_edge(bulk, edge, field**2)) / field

    # M(0) is of the order of τ E φ², which gives a rough ŷ(0+) to start from.
    rough = lax.stop_gradient(model.learning_rate * model.time_constant * goal * edge.variance)
    guess = _coordinate(
        critical, jnp.minimum(rough / (1 + edge.variance), _field(critical, turn) / 2)
    )
    first = bracketed_root(at_start, guess - 12, turn, guess)

    edges = turn + (first - turn) * _edges()[::-1]
    if beyond:  # a target below ŷ_c has no second leg, and a stand-in takes its place
        edges = jnp.append(edges, turn + jnp.where(top > 0, top, -turn / 2) * _edges()[1:])
    coordinates = _nodes(edges).ravel()
    fields = _field(critical, coordinates)
    orbits = orbits_at(bulk, edge, fields)
    panels = len(edges) - 1
    weights = np.kron(np.tri(panels, k=-1), np.tile(rule.weights, (NODES, 1)))
    weights += np.kron(np.eye(panels), rule.integrate)
    system = plateau_correlation(bulk, fields, orbits) * weights
    measure = _solve_by_panels(system, jax.vmap(unexplained)(coordinates, orbits))
    density = measure / jnp.diff(edges)[:, None]

    worst = Status(jnp.max(orbits.status.code))
    largest = jnp.max(lax.stop_gradient(orbits.variance))
    status = Status.first(
        activation_unresolved=bulk.phi.kernel_error(largest) > 10 * default_tolerance(),
        not_converged=~jnp.all(jnp.isfinite(density)),
    )
    return Path(critical, goal, edges, density, worst.then(status))


def _solve_by_panels(system: Array, right: Array) -> Array:
    """Solve a block lower triangular system, so that no panel depends on a later one."""
    panels = len(right) // NODES
    rows = system.reshape(panels, NODES, -1)
    own = jnp.einsum("pipj->pij", system.reshape(panels, NODES, panels, NODES))

    def substitute(solution: Array, panel: tuple[Array, ...]) -> tuple[Array, None]:
        index, own_inverse, row, right = panel
        return solution.at[index].set(own_inverse @ (right - row @ solution.ravel())), None

    parts = jnp.arange(panels), inverse(own), rows, right.reshape(panels, NODES)
    return lax.scan(substitute, jnp.zeros((panels, NODES)), parts)[0]


class Clock(NamedTuple):
    """Time against the coordinate along one leg: `times` at each panel's start and nodes."""

    edges: Array
    times: Array


def clock(model: Model, path: Path, leg: int, start: Array) -> Clock:
    """Integrate dt = dμ / (α e) along a leg. Panels shrink towards its end, where e may vanish."""
    count, rule = len(_edges()) - 1, radau(NODES)
    edges = path.edges[leg * count : (leg + 1) * count + 1]
    density = path.density[leg * count : (leg + 1) * count]
    fractions = 1 - np.append(0.75 ** np.arange(70 if is_double() else 28), 0)
    # Cut every panel in eight, and the last into a geometric sequence.
    cuts = [np.linspace(0, 1, 9)] * (count - 1) + [fractions]
    inner = [cut[:-1, None] + np.diff(cut)[:, None] * rule.nodes for cut in cuts]
    spread = [interpolation_matrix(rule.nodes, points) for points in inner]
    density = jnp.concatenate(
        [
            jnp.einsum("cnk,pk->pcn", spread[0], density[:-1]).reshape(-1, NODES),
            spread[-1] @ density[-1],
        ]
    )
    owner = np.concatenate([np.full(len(cut) - 1, index) for index, cut in enumerate(cuts)])
    fraction = np.concatenate([cut[:-1] for cut in cuts])
    edges = jnp.append(edges[owner] + jnp.diff(edges)[owner] * fraction, edges[-1])

    error = jnp.maximum(path.goal - _field(path.critical, _nodes(edges)), epsilon() * path.goal)
    rate = density * jnp.diff(edges)[:, None] / (model.learning_rate * error)
    elapsed = jnp.pad(rate @ rule.integrate.T, ((0, 0), (1, 0)))
    return Clock(edges, start + elapsed + (jnp.cumsum(elapsed[:, -1]) - elapsed[:, -1])[:, None])


def field_at(model: Model, path: Path, ts: Array) -> tuple[Array, Array]:
    """The field at the times `ts`, and the time at which it reaches b_c."""
    first = clock(model, path, 0, jnp.zeros(()))
    crosses = path.goal > path.critical
    second = clock(model, path, 1, first.times[-1, -1])
    times = jnp.concatenate([first.times, second.times])
    edges = jnp.concatenate([first.edges[:-1], second.edges])
    last = jnp.where(crosses, len(times), len(first.times)) - 1
    panel = jnp.clip(
        jnp.searchsorted(lax.cummax(lax.stop_gradient(times[:, 0])), ts, "right") - 1, 0, last
    )
    own = times[panel]

    def lateness(position: Array) -> Array:
        basis = lagrange(radau(NODES).closed, position - 1)
        return jnp.sum(basis * (own - own[:, :1]), axis=-1) - jnp.where(
            panel == last, 0, ts - own[:, 0]
        )

    position = bracketed_root(lateness, jnp.ones_like(ts), jnp.full_like(ts, 2)) - 1
    field = _field(path.critical, edges[panel] + jnp.diff(edges)[panel] * position)
    # The last panel is within rounding of the target, which it takes for ever to reach.
    return jnp.where(panel == last, path.goal, field), jnp.where(
        crosses, first.times[-1, -1], jnp.inf
    )


def covered_climb(
    model: Model, resolution: Resolution, edge: Threshold, needed: Array, beyond: bool
) -> tuple[Model, Path]:
    """`climb`, kept clear of NaN, in values and gradients, where it is not `needed`."""
    model = select(needed, model, lax.stop_gradient(model))
    goal = jnp.abs(model.feedback_scale) * norm(model.signal.at(0.0))
    edge = select(needed, edge, lax.stop_gradient(edge))
    path = climb(model, Bulk.plain(model, resolution), edge, goal, beyond)
    return model, path._replace(status=select(needed, path.status, Status.first()))


def slow_critical_time(
    model: Model, resolution: Resolution, edge: Threshold, needed: Array
) -> Answer:
    model, path = covered_climb(model, resolution, edge, needed, beyond=False)
    return Answer(clock(model, path, 0, jnp.zeros(())).times[-1, -1], path.status)
