"""Users' functions as data: traced once, and compared by what they compute.

`jax.jit` knows a function by its identity. It compiles again for every new lambda, and goes on
using the old value of a global that has changed. A captured function does neither.
"""

import hashlib
import re
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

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
        self._key = self.summary.exact, jax.tree.structure(layout)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key


class Captured(eqx.Module):
    """A function as a pytree, for arguments shaped like `examples`.

    The arrays that it closes over become leaves, so gradients reach them and new values of
    them compile nothing.
    """

    constants: tuple[Array, ...]
    program: Program = eqx.field(static=True)

    def __init__(self, function: Callable, *examples: Any) -> None:
        # The lambda is new each time, which keeps JAX from reusing an earlier trace.
        traced, layout = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)
        self.constants, self.program = tuple(traced.consts), Program(traced.jaxpr, layout)

    def __call__(self, *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(
            self.program.jaxpr, self.constants, *jax.tree.leaves(arguments)
        )
        return jax.tree.unflatten(jax.tree.structure(self.program.layout), results)

    def fingerprint(self) -> str:
        """Equal for the same function with the same constants, in any process."""
        return _digest([self.program.summary.portable, *(_value(c)[0] for c in self.constants)])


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
            yield f"{text}{id(value)}" if name.endswith(" callback") else text, text, text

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
