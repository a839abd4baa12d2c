"""Compiled functions, and loops that the host drives whenever it can."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import jax.core
from jax import lax

from .arrays import concrete, full_precision

Arguments = ParamSpec("Arguments")
Tree = TypeVar("Tree")

_nothing = jax.jit(lambda: 0)
_PLAIN = contextvars.ContextVar("plain", default=False)


def is_staged() -> bool:
    """Whether operations are being recorded, as under `jit`, rather than run."""
    with jax.disable_jit(False):
        return isinstance(_nothing(), jax.core.Tracer)


def is_plain(*trees: Any) -> bool:
    """Whether a call on these arguments would run at once, under no transformation."""
    if _PLAIN.get():
        return True
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
    return not (traced or is_staged())


@contextlib.contextmanager
def plainly() -> Iterator[None]:
    """For calls that are known to be plain. They take JAX's fast path, even within `grad`."""
    with jax.core.eval_context(), jax.disable_jit(False), _known_plain(True):
        yield


@contextlib.contextmanager
def _known_plain(plain: bool) -> Iterator[None]:
    token = _PLAIN.set(plain)
    try:
        yield
    finally:
        _PLAIN.reset(token)


@functools.cache
def _quick_options() -> dict[str, Any]:
    """XLA's older CPU emitters compile in two thirds of the time, and their loops are as fast."""
    options = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_prefer_vector_width": 512}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except jax.errors.JaxRuntimeError:  # newer versions have only the new emitters
        del options["xla_cpu_use_fusion_emitters"]
    return options


def compiled(
    function: Callable[Arguments, Tree], quick: bool = True, **options: Any
) -> Callable[Arguments, Tree]:
    """`jax.jit` with exact contractions. Only an outermost `jit` may choose XLA's options.

    Without `quick` it keeps XLA's own, under which large batches of orbits run twice as fast.
    """
    exact = _known_plain(False)(full_precision(function))
    inner = jax.jit(exact, **options)
    outermost = functools.cache(
        lambda: jax.jit(exact, compiler_options=_quick_options() if quick else None, **options)
    )

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tree:
        if _PLAIN.get():
            return outermost()(*args, **kwargs)
        with jax.disable_jit(False):  # a core would take minutes, one operation at a time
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
