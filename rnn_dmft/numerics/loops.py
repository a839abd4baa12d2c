"""A loop of unknown length, made of scans, that works under every JAX transformation."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import equinox.internal
import jax
import jax.numpy as jnp
from jax import Array, ad_checkpoint, lax

State = TypeVar("State")
Outputs = TypeVar("Outputs")

SCAN_LENGTH = 32
NESTING = (64, 64)
MAX_STEPS = SCAN_LENGTH * NESTING[0] * NESTING[1]


def keep(value: Array) -> Array:
    """Mark a costly value, which reverse mode then stores instead of computing it again."""
    return ad_checkpoint.checkpoint_name(value, "kept")


def march(
    step: Callable[[Any, State], tuple[State, Any]],
    running: Callable[[Any, State], Array],
    collect: Callable[[Any, Outputs, Any], Outputs],
    problem: Any,
    state: State,
    outputs: Outputs,
) -> tuple[State, Outputs]:
    """Repeat `step` while `running`, at most MAX_STEPS times.

    Steps advance in a `lax.scan` of fixed length. After each scan, `collect` folds the stacked
    records of its steps into `outputs`; skipped steps leave records of zeros. Under `vmap` a
    lane that has finished is stepped along with the others, so `step` must leave it unchanged.
    All arrays reach the three functions through `problem`, none through closures.
    """
    step = jax.jit(step)  # traced once, however many loops hold it
    record = jax.eval_shape(step, problem, state)[1]

    def any_running(problem: Any, state: State) -> Array:
        # One answer for the whole batch keeps `cond` a real branch under vmap.
        return equinox.internal.unvmap_any(running(problem, state))

    def scan(step: Callable, problem: Any, carry: tuple[State, Outputs]) -> tuple[State, Outputs]:
        def skip(_: Any, state: State) -> tuple[State, Any]:
            return state, jax.tree.map(jnp.zeros_like, record)

        def advance(state: State, _: None) -> tuple[State, Any]:
            return lax.cond(any_running(problem, state), step, skip, problem, state)

        state, records = lax.scan(advance, carry[0], length=SCAN_LENGTH)
        return state, collect(problem, carry[1], records)

    @jax.custom_jvp
    def run(problem: Any, carry: tuple[State, Outputs]) -> tuple[State, Outputs]:
        return lax.while_loop(
            lambda loop: any_running(problem, loop[0][0]) & (loop[1] < MAX_STEPS),
            lambda loop: (scan(step, problem, loop[0]), loop[1] + SCAN_LENGTH),
            (carry, 0),
        )[0]

    def run_nested(problem: Any, carry: tuple[State, Outputs]) -> tuple[State, Outputs]:
        """The same steps in nested scans, which reverse mode can run backwards."""
        policy = jax.checkpoint_policies.save_only_these_names("kept")
        lean_step = jax.checkpoint(step, policy=policy, prevent_cse=False)

        def level(lengths: tuple[int, ...], carry: Any) -> Any:
            if not lengths:
                return scan(lean_step, problem, carry)

            def advance(carry: Any, _: None) -> tuple[Any, None]:
                busy = any_running(problem, carry[0])
                # Checkpointed on both sides, the branch saves nothing and is cheap to skip.
                inner = jax.checkpoint(partial(level, lengths[1:]), prevent_cse=False)
                return lax.cond(busy, inner, lambda carry: carry, carry), None

            advance = jax.checkpoint(advance, prevent_cse=False)
            return lax.scan(advance, carry, length=lengths[0])[0]

        return level(NESTING, carry)

    run.defjvp(lambda primals, tangents: jax.jvp(run_nested, primals, tangents))
    return run(problem, (state, outputs))
