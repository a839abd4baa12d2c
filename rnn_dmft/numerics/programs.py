"""Users' functions as data: traced once, and compared by what they compute.

`jax.jit` knows a function by its identity. It compiles again for every new lambda, and goes on
using the old value of a global that has changed. A captured function does neither.
"""

import hashlib
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from .arrays import working_dtype

PACKAGE = str(Path(__file__).parents[1])


class Summary(NamedTuple):
    """What a jaxpr and those nested in it amount to.

    Attributes:
        exact: a digest that is equal only if one compilation can serve both programs.
        portable: a digest that is the same in any process on any machine. It leaves out the
            identity of callbacks, and the package's own tables, whose last bits vary.
        shape: like `portable`, but without its own tables. It stands for the package's programs.
        primitives: the names of the operations used.
        largest: the bytes in the largest array.
    """

    exact: str
    portable: str
    shape: str
    primitives: frozenset[str]
    largest: int


class Program:
    """A traced function, without the arrays that it closes over."""

    def __init__(self, jaxpr: Any, layout: Any) -> None:
        self.jaxpr, self.layout, self.summary = jaxpr, layout, _summary(jaxpr, ())
        self._key = self.summary.exact, jax.tree.structure(layout), self._custom_derivatives()

    def _custom_derivatives(self) -> str | None:
        """A digest of the first three derivatives, if rules that a jaxpr hides give them."""
        if "custom_jvp_call" not in self.summary.primitives:
            return None

        def derivative(function: Callable) -> Callable:
            def both(*arguments: Any) -> Any:
                moving, fixed = eqx.partition(arguments, eqx.is_inexact_array)
                return jax.jvp(lambda x: function(*eqx.combine(x, fixed)), (moving,), (moving,))

            return both

        def run(constants: list[Array], arguments: list[Array]) -> Any:
            def function(*arguments: Array) -> Any:
                results = jax.core.eval_jaxpr(self.jaxpr, constants, *arguments)
                return eqx.filter(results, eqx.is_inexact_array)

            return derivative(derivative(derivative(function)))(*arguments)

        inputs = self.jaxpr.constvars, self.jaxpr.invars
        try:
            traced = jax.make_jaxpr(run)(*([var.aval for var in group] for group in inputs))
            return summarise(traced).exact
        except (TypeError, ValueError, NotImplementedError):  # it has fewer derivatives
            return str(id(self))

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
        self.constants, self.program = tuple(traced.consts), Program(traced.jaxpr, layout)

    def __call__(self, *arguments: Any) -> Any:
        inputs = jax.tree.leaves((lax.stop_gradient(self.literals), arguments))
        results = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *inputs)
        return jax.tree.unflatten(jax.tree.structure(self.program.layout), results)

    def fingerprint(self) -> str:
        """Equal for the same function with the same constants, in any process."""
        return _digest(
            [self.program.summary.portable, *(_value(c)[0] for c in jax.tree.leaves(self))]
        )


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


_SUMMARIES: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def summarise(item: Any) -> Summary:
    """The summary of a jaxpr and its constants. Those of jitted functions are worked out once."""
    if item not in _SUMMARIES:
        _SUMMARIES[item] = _summary(getattr(item, "jaxpr", item), getattr(item, "consts", ()))
    return _SUMMARIES[item]


def _summary(jaxpr: Any, constants: Any) -> Summary:
    nested: list[Summary] = []
    exact, portable, shape = map(_digest, zip(*_words(jaxpr, constants, nested), strict=True))
    results = [var.aval for equation in jaxpr.eqns for var in equation.outvars]
    sizes = [aval.size * aval.dtype.itemsize for aval in results if hasattr(aval, "dtype")]
    return Summary(
        exact,
        portable,
        shape,
        frozenset(e.primitive.name for e in jaxpr.eqns).union(*(n.primitives for n in nested)),
        max([0, *sizes, *(inner.largest for inner in nested)]),
    )


def _words(jaxpr: Any, constants: Any, nested: list[Summary]) -> Iterator[tuple[str, ...]]:
    """A jaxpr as text, word by word, for each of the three digests."""
    numbers: dict[Any, int] = {}

    def variables(atoms: Any) -> Iterator[tuple[str, ...]]:
        for atom in atoms:
            if isinstance(atom, Literal):
                yield _value(atom.val)
            else:
                yield (f"{numbers.setdefault(atom, len(numbers))} {atom.aval.str_short()}",) * 3

    def setting(name: str, value: Any) -> Iterator[tuple[str, ...]]:
        if hasattr(value, "eqns"):
            nested.append(inner := summarise(value))
            if name != "jit jaxpr":
                yield inner.exact, inner.portable, inner.shape
            else:  # a user's jitted function keeps its tables, even inside one of the package's
                ours = PACKAGE in str(value.jaxpr.debug_info.func_src_info)
                yield inner.exact, *[inner.shape if ours else inner.portable] * 2
        elif isinstance(value, tuple | list):
            yield from (word for part in value for word in setting(name, part))
        else:
            text = re.sub(r"0x[0-9a-f]+", "", f"{name}={value!r}")  # without addresses
            opaque = callable(value) and not name.startswith("custom_jvp_call")
            yield f"{text}{id(value)}" if opaque else text, text, text

    yield ("jaxpr",) * 3
    yield from map(_value, constants)
    yield from variables([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        yield (equation.primitive.name,) * 3
        yield from variables([*equation.invars, *equation.outvars])
        for name, value in sorted(equation.params.items()):
            yield from setting(f"{equation.primitive.name} {name}", value)
    yield from variables(jaxpr.outvars)


def _value(value: Any) -> tuple[str, str, str]:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    content = hashlib.sha256(array.tobytes()).hexdigest()
    return content, content, str(array.shape) if array.ndim else f"{array.item():.9g}"


def _digest(words: Any) -> str:
    return hashlib.sha256("\n".join(words).encode()).hexdigest()
