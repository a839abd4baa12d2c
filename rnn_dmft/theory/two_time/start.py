"""The history at t = 0."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...model.activations.base import Activation
from ...model.model import Model
from ...numerics.arrays import epsilon
from ...numerics.collocation import radau
from ...numerics.jets import Fixed
from ...status import Status
from ..bulk import Bulk
from ..orbit_search import find_orbit
from ..resolution import block_nodes
from ..threshold import Threshold
from .history import History


class Origin(NamedTuple):
    """Δ(0, s) on panels up to s = 0, and a length for the first block."""

    edges: Array
    row: Array
    variance: Array
    length: Array
    status: Status
    mean: Array | None


def steady_origin(bulk: Bulk, edge: Threshold | None, panels: int) -> Origin:
    """The untrained network's stationary autocovariance."""
    state, points = find_orbit(bulk, bulk.held, edge), radau(block_nodes()).nodes
    # Panels widen with the lag. The oldest is so long that its start is forgotten.
    decay = lax.stop_gradient(jnp.minimum(state.decay_time, 1e6 * bulk.time_constant))
    edges = np.append(-1e9, 24 * np.sinh(np.linspace(-3.6, 0, panels)) / np.sinh(3.6))
    lags = -(edges[:-1, None] * (1 - points) + edges[1:, None] * points)
    lags[0] = 1e9
    length = jnp.minimum(decay / 2, 5 * bulk.time_constant)  # learning starts with a kink
    row = state.autocovariance(decay * lags)
    origin = Origin(decay * edges, row, state.variance, length, state.status, state.mean)
    if bulk.noise is None or bulk.padding is None:
        return origin
    # Learning would magnify the activity that the padding alone gives a network at rest.
    own, zero = lax.stop_gradient(bulk), jnp.zeros(())
    padded = (bulk.padding > 0) & (own.with_held(own.activation(own.rest) ** 2) == 0)
    padded &= own.gain**2 * own.activation.mean_square_slope(zero, own.bias) <= 1 + 8 * epsilon()
    row, variance = (x - padded * lax.stop_gradient(x) for x in (row, state.variance))
    status = Status.first(faint_noise=padded & (bulk.padding < bulk.noise)).then(state.status)
    return origin._replace(row=row, variance=variance, status=status)


def gaussian_origin(model: Model, nodes: int) -> Origin:
    """No past: the panels are empty, and the last holds the first instant."""
    variance = jnp.asarray(model.initial_variance)
    length = 1.5 * model.time_constant / jnp.maximum(model.gain, 1)
    row, mean = jnp.full((1, nodes), variance), None
    if model.has_mean:
        mean, length = jnp.zeros(()), length / (1 + jnp.abs(model.coupling) / 5)
    return Origin(jnp.zeros(2), row, variance, length, Status.first(), mean)


def first_history(model: Model, phi: Activation, origin: Origin) -> History:
    ones, outputs = jnp.ones_like(origin.row), math.prod(model.signal.shape)
    silence, features = jnp.zeros(outputs), phi.features(origin.variance, origin.mean)
    return History(
        edges=origin.edges,
        row=origin.row,
        variance=origin.variance * ones,
        mean=None if origin.mean is None else origin.mean * ones,
        fields=model.field_at_rest()[:, None, None] * ones,
        readout=jnp.zeros((ones.size, outputs)),
        output=silence,
        memory=model.rule.theory_memory(ones.size),
        marginals=Fixed(lax.stop_gradient(features)[:, None, None] * ones),
    )
