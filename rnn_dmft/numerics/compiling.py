"""Compiled functions, and loops that the host drives whenever it can."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.core
from jax import lax

from .arrays import concrete, full_precision

Arguments = ParamSpec("Arguments")
Tree = TypeVar("Tree")

_nothing = jax.jit(lambda: 0)


def is_staged() -> bool:
    """Whether operations are being recorded, as under `jit`, rather than run."""
    return isinstance(_nothing(), jax.core.Tracer)


def is_plain(*trees: Any) -> bool:
    """Whether a call on these arguments would run at once, under no transformation."""
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
    return not (traced or is_staged())


@functools.cache
def _quick_options() -> dict[str, Any]:
    """XLA's older CPU emitters compile in half the time, and their code is as fast."""
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except jax.errors.JaxRuntimeError:  # newer versions have no such choice
        return {}
    return options


def compiled(function: Callable[Arguments, Tree], **options: Any) -> Callable[Arguments, Tree]:
    """`jax.jit` with exact contractions. Only an outermost `jit` may choose XLA's options."""
    exact = full_precision(function)
    inner = jax.jit(exact, **options)
    outermost = functools.cache(
        lambda: jax.jit(exact, compiler_options=_quick_options(), **options)
    )

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tree:
        return (outermost() if is_plain(args, kwargs) else inner)(*args, **kwargs)

    return call


def repeat(going: Callable[[Tree], Any], step: Callable[[Tree], Tree], state: Tree) -> Tree:
    """A `while` loop, run from the host for as long as its condition is known there.

    The host calls functions that are already compiled, and hears Ctrl-C between them.
    """
    while not is_staged() and (known := concrete(going(state))) is not None:
        if not known:
            return state
        state = step(state)
    return lax.while_loop(going, step, state)
