"""The history at t = 0."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...model.model import Model
from ...numerics.collocation import radau
from ...status import Status
from ..orbit import find_orbit
from ..threshold import threshold
from .history import History


def initial_history(model: Model, panels: int, nodes: int) -> tuple[History, Array, Status]:
    """The history, a length for the first block, and whether a steady state was found."""
    if model.initial_variance is None:
        state = find_orbit(model, threshold(model), jnp.zeros(()))
        # Panels widen with the lag. The oldest is so long that its start is forgotten.
        decay = jax.lax.stop_gradient(jnp.minimum(state.decay_time, 1e6 * model.time_constant))
        spacing = np.sinh(np.linspace(3.6, 0, panels)) / np.sinh(3.6)
        edges = -decay * np.append(1e9, 24 * spacing)
        lags = -(edges[:-1, None] * (1 - radau(nodes).nodes) + edges[1:, None] * radau(nodes).nodes)
        row = state.autocovariance(lags).at[0].set(state.plateau)
        variance, status = state.variance, state.status
        length = jnp.minimum(decay / 2, 5 * model.time_constant)  # learning starts with a kink
    else:
        variance, status = model.initial_variance, Status.first()
        edges, row = jnp.zeros(panels + 1), jnp.full((panels, nodes), variance)
        length = 1.5 * model.time_constant / jnp.maximum(model.gain, 1)

    outputs = int(np.prod(model.signal.shape))
    marginals = model.activation.marginal(jax.lax.stop_gradient(variance))
    history = History(
        edges=edges,
        fields=jnp.stack([row, jnp.full_like(row, variance), *[jnp.zeros_like(row)] * outputs]),
        readout=jnp.zeros((panels * nodes, outputs)),
        memory=model.rule.theory_memory(panels * nodes),
        marginals=jax.lax.stop_gradient(marginals[:, None, None] * jnp.ones_like(row)),
    )
    learning_time = 3 / (model.learning_rate * jnp.minimum(variance, 1) + 1e-30)
    return history, jnp.minimum(length, learning_time) * (nodes / 12) ** 2, status
