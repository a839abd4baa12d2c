"""Loops of unknown length, made of scans, that work under every JAX transformation."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import equinox.internal
import jax
import jax.numpy as jnp
from jax import Array, ad_checkpoint, lax

Carry = TypeVar("Carry")
Running = Callable[[Any, Carry], Array]
Round = Callable[[Any, Carry, int], Carry]

SCAN_LENGTH = 32
NESTING = (64, 64)
MAX_STEPS = SCAN_LENGTH * NESTING[0] * NESTING[1]
POOL_SHARE, LEAST_POOL, POOL_SCAN_LENGTH = 8, 32, 4

# One answer for a whole batch keeps a branch or a loop's test as it is under `vmap`.
any_lane = equinox.internal.unvmap_any


def keep(value: Array) -> Array:
    """Mark a costly value, which reverse mode then stores instead of computing it again."""
    return ad_checkpoint.checkpoint_name(value, "kept")


def scan_while(
    running: Callable[[Carry, Array], Array],
    step: Callable[[Carry], tuple[Carry, Any]],
    carry: Carry,
    length: int,
    reversible: bool,
) -> tuple[Carry, Any]:
    """A `lax.scan` that skips the steps for which `running(carry, index)` is false.

    They leave records of zeros. Under `vmap` a lane that has finished is stepped along with the
    others, so `step` must leave it unchanged.
    """
    step = jax.jit(step)  # traced once, for its shapes and for the branch
    record = jax.eval_shape(step, carry)[1]
    if reversible:
        policy = jax.checkpoint_policies.save_only_these_names("kept")
        step = jax.checkpoint(step, policy=policy, prevent_cse=False)

    def skip(carry: Carry) -> tuple[Carry, Any]:
        return carry, jax.tree.map(jnp.zeros_like, record)

    def advance(carry: Carry, index: Array) -> tuple[Carry, Any]:
        return lax.cond(any_lane(running(carry, index)), step, skip, carry)

    return lax.scan(advance, carry, jnp.arange(length))


def pooled(running: Running, advance: Round, problem: Any, carry: Carry) -> Carry:
    """Repeat `advance`, a scan of the length that it is given, while `running`.

    Under `vmap` only a pool of lanes is stepped, and a lane that finishes gives its place to the
    next. Otherwise all would wait for the slowest. Arrays must come through `problem`.
    """

    @jax.custom_batching.custom_vmap
    def loop(problem: Any, carry: Carry) -> Carry:
        return lax.while_loop(
            lambda carry: any_lane(running(problem, carry)),
            lambda carry: advance(problem, carry, SCAN_LENGTH),
            carry,
        )

    @loop.def_vmap
    def _(lanes: int, batched: list[Any], problem: Any, carry: Carry) -> tuple[Carry, Any]:
        def spread(has_lanes: bool, leaf: Array) -> Array:
            return leaf if has_lanes else jnp.broadcast_to(leaf, (lanes, *leaf.shape))

        axes = jax.tree.map(lambda has_lanes: 0 if has_lanes else None, batched[0]), 0
        busy = partial(jax.vmap(running, axes), problem)
        each = jax.vmap(lambda own, lane: advance(own, lane, POOL_SCAN_LENGTH), axes)

        def refill(carry: Carry) -> Carry:
            if (size := pool_size(lanes)) == lanes:
                return each(problem, carry)
            pool = jnp.argsort(~busy(carry))[:size]
            own = jax.tree.map(lambda b, leaf: leaf[pool] if b else leaf, batched[0], problem)
            moved = each(own, jax.tree.map(lambda leaf: leaf[pool], carry))
            return jax.tree.map(lambda a, b: a.at[pool].set(b, unique_indices=True), carry, moved)

        carry = jax.tree.map(spread, batched[1], carry)
        carry = lax.while_loop(lambda carry: any_lane(jnp.any(busy(carry))), refill, carry)
        return carry, jax.tree.map(lambda _: True, carry)

    return loop(problem, carry)


def pool_size(lanes: int) -> int:
    return min(max(lanes // POOL_SHARE, LEAST_POOL), lanes)


def nested(running: Running, advance: Round, problem: Any, carry: Carry) -> Carry:
    """The loop of `pooled` as nested scans, which reverse mode can run backwards."""

    def level(lengths: tuple[int, ...], carry: Any) -> Any:
        if not lengths:
            return advance(problem, carry, SCAN_LENGTH)

        def body(carry: Any, _: None) -> tuple[Any, None]:
            # Checkpointed on both sides, the branch saves nothing and is cheap to skip.
            inner = jax.checkpoint(partial(level, lengths[1:]), prevent_cse=False)
            return lax.cond(
                any_lane(running(problem, carry)), inner, lambda same: same, carry
            ), None

        return lax.scan(jax.checkpoint(body, prevent_cse=False), carry, length=lengths[0])[0]

    return level(NESTING, carry)
