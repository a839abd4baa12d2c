"""Users' functions as data: traced once, and compared by what they compute.

`jax.jit` knows a function by its identity. It compiles again for every new lambda, and goes on
using the old value of a global that has changed. A captured function does neither.
"""

import hashlib
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from .arrays import working_dtype


class Program:
    """A traced function, without the arrays that it closes over.

    A jaxpr hides the rules of a `custom_jvp`. Those of a `small` function are compared by what
    they compute, and others by their identity.
    """

    def __init__(self, jaxpr: Any, layout: Any, small: bool) -> None:
        self.jaxpr, self.layout = jaxpr, layout
        digest, rules = _summary(jaxpr)
        derivatives = _derivatives(jaxpr) if small and rules else None
        self._key = digest, derivatives or rules, jax.tree.structure(layout)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key


class Captured(eqx.Module):
    """A function as a pytree, for arguments shaped like `examples`.

    The arrays that it closes over become leaves, so gradients reach them and new values of
    them compile nothing. With `hoist`, so do the floats written in it, as one leaf of `literals`
    that has no derivative.
    """

    constants: tuple[Array, ...]
    literals: Array | None
    program: Program = eqx.field(static=True)

    def __init__(self, function: Callable, *examples: Any, hoist: bool = False) -> None:
        # The lambda is new each time, which keeps JAX from reusing an earlier trace.
        traced, layout = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)
        traced, self.literals = _hoisted(traced) if hoist else (traced, None)
        self.constants, self.program = tuple(traced.consts), Program(traced.jaxpr, layout, hoist)

    def __call__(self, *arguments: Any) -> Any:
        inputs = jax.tree.leaves((lax.stop_gradient(self.literals), arguments))
        results = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *inputs)
        return jax.tree.unflatten(jax.tree.structure(self.program.layout), results)


def interpret(
    traced: Any,
    arguments: Sequence[Any],
    apply: Callable[[Any, list[Any]], Sequence[Any]],
    literal: Callable[[Any], Any] = lambda atom: atom.val,
) -> list[Any]:
    """Run a jaxpr, with `apply(equation, inputs)` giving the results of each equation."""
    jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atoms: Any) -> list[Any]:
        return [literal(atom) if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, apply(equation, read(equation.invars)), strict=True))
    return read(jaxpr.outvars)


def evaluate(equation: Any, inputs: Sequence[Any]) -> list[Any]:
    """The results of one equation."""
    primitive = equation.primitive
    settings = primitive.get_bind_params(equation.params)
    functions, settings = settings if isinstance(settings, tuple) else ((), settings)  # older jax
    with equation.ctx.manager:
        results = primitive.bind(*functions, *inputs, **settings)
    return results if primitive.multiple_results else [results]


def _hoisted(traced: Any) -> tuple[Any, Array | None]:
    """The same jaxpr with its float literals as a first argument, and their values."""
    dtype, found = working_dtype(), []

    def run(pinned: bool, literals: Array | None, *arguments: Array) -> list[Array]:
        found.clear()

        def literal(atom: Any) -> Any:
            if atom.aval.shape or atom.aval.dtype != dtype:
                return atom.val
            found.append(float(atom.val))
            if literals is None:
                return atom.val
            return lax.index_in_dim(literals, len(found) - 1, keepdims=False)

        def inline(inner: Any, *inputs: Any) -> list[Any]:
            return interpret(inner, inputs, apply, literal)

        def apply(equation: Any, inputs: list[Any]) -> Sequence[Any]:
            if equation.primitive.name == "jit":
                return inline(equation.params["jaxpr"], *inputs)
            if equation.primitive.name == "cond":
                branches = [partial(inline, branch) for branch in equation.params["branches"]]
                return lax.switch(inputs[0], branches, *inputs[1:])
            return (_as_written if pinned else evaluate)(equation, inputs)

        return inline(traced, *arguments)

    inlined = jax.make_jaxpr(partial(run, False, None))(*traced.in_avals)
    pinned = any(map(_is_discontinuous, inlined.eqns))
    with jax.ensure_compile_time_eval():
        values = jnp.asarray(np.array(found, dtype)) if found else None
    return jax.make_jaxpr(partial(run, pinned))(values, *traced.in_avals), values


def _is_discontinuous(equation: Any) -> bool:
    discrete = any(var.aval.dtype in (bool, np.int32, np.int64) for var in equation.outvars)
    return discrete or equation.primitive.name in ("ceil", "floor", "rem", "round", "sign")


def _as_written(equation: Any, inputs: list[Any]) -> list[Any]:
    """`evaluate`, rounded alike in every program, so that a jump stays on one float.

    XLA may otherwise fuse a product into a sum, or multiply by the inverse of a shared divisor.
    """
    name = equation.primitive.name
    if (
        name in ("div", "mul", "integer_pow", "square")
        and equation.outvars[0].aval.dtype.kind == "f"
    ):
        if name == "div":
            fixed = lax.stop_gradient(inputs[0])
            inputs = [inputs[0], jnp.where(fixed == fixed, inputs[1], fixed)]
        return [
            jnp.where(result == result, result, np.nan) for result in evaluate(equation, inputs)
        ]
    return evaluate(equation, inputs)


def _derivatives(jaxpr: Any) -> str | None:
    """A digest of a jaxpr's first three derivatives, if it has them."""

    def derivative(function: Callable) -> Callable:
        return lambda x: jax.jvp(function, (x,), (x,))

    def run(constants: list[Array], arguments: list[Array]) -> Any:
        function = derivative(lambda x: jax.core.eval_jaxpr(jaxpr, constants, *x))
        return derivative(derivative(function))(arguments)

    inputs = ([var.aval for var in group] for group in (jaxpr.constvars, jaxpr.invars))
    try:
        return _whole_summary(jax.make_jaxpr(run)(*inputs)).digest
    except (TypeError, ValueError, NotImplementedError):
        return None


class _Summary(NamedTuple):
    """A digest of a jaxpr and those nested in it, and the identities of their derivative rules."""

    digest: str
    rules: frozenset[int]


_SUMMARIES: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def _whole_summary(traced: Any) -> _Summary:
    """With its constants. Those of jitted functions are worked out once."""
    if traced not in _SUMMARIES:
        jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
        _SUMMARIES[traced] = _summary(jaxpr, constants)
    return _SUMMARIES[traced]


def _summary(jaxpr: Any, constants: Sequence[Any] = ()) -> _Summary:
    rules: set[int] = set()
    text = "\n".join([*map(_value, constants), *_words(jaxpr, rules)])
    return _Summary(hashlib.sha256(text.encode()).hexdigest(), frozenset(rules))


def _words(jaxpr: Any, rules: set[int]) -> Iterator[str]:
    """A jaxpr as text, word by word. The derivative rules that it meets are added to `rules`."""
    numbers: dict[Any, int] = {}

    def variables(atoms: Any) -> Iterator[str]:
        for atom in atoms:
            number = _value(atom.val) if isinstance(atom, Literal) else None
            yield f"{number or numbers.setdefault(atom, len(numbers))} {atom.aval.str_short()}"

    def setting(name: str, value: Any) -> Iterator[str]:
        if hasattr(value, "eqns"):
            inner = _whole_summary(value)
            rules.update(inner.rules)
            yield inner.digest
        elif isinstance(value, tuple | list):
            yield from (word for part in value for word in setting(name, part))
        elif name == "jvp_jaxpr_fun":
            rules.add(id(value))
        elif name in ("callback", "bwd"):  # only Python knows what these do
            yield str(id(value))
        else:
            yield re.sub(r"0x[0-9a-f]+", "", f"{name}={value!r}")  # without addresses

    yield from variables([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        yield from variables([*equation.invars, *equation.outvars])
        for name, value in sorted(equation.params.items()):
            yield from setting(name, value)
    yield from variables(jaxpr.outvars)


def _value(value: Any) -> str:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
