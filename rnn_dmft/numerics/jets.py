"""Values that travel with their derivatives, so that an adaptive method can control both.

A derivative can have features that the value lacks. But a JAX derivative rule must be linear in
its tangents, so it may not choose steps by them. Here the rule follows fixed directions instead:
one per perturbed number, which gives the whole Jacobian and needs no reverse pass.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from .arrays import altered, full_precision, working_dtype
from .compiling import compiled, is_plain, plainly
from .programs import Captured

MOST_DIRECTIONS = 8


class Jet(eqx.Module):
    """A pytree, and its derivatives in some directions.

    Attributes:
        slopes: like `value`, with a first axis of directions, and None for a constant leaf.
        used: which directions are not padding. None if there are no derivatives.
        reversible: whether JAX will differentiate this jet in turn.
        probing: whether the slopes serve only to choose steps, and need no derivatives then.
    """

    value: Any
    slopes: Any = None
    used: Array | None = None
    reversible: bool = eqx.field(static=True, default=False)
    probing: bool = eqx.field(static=True, default=False)

    def rearranged(self, function: Callable[..., Any], *others: "Jet") -> "Jet":
        """For a `function` that only picks and regroups leaves."""
        jets = self, *others
        slopes = None if self.used is None else function(*(jet.slopes for jet in jets))
        return altered(self, value=function(*(jet.value for jet in jets)), slopes=slopes)

    def each_direction(self, function: Callable[[Any], Any]) -> Any:
        """`function` of the slopes in each direction in turn, stacked. Padding gives zeros."""
        if self.reversible or self.used is None:  # only plain calls are padded
            return lax.map(function, self.slopes)
        function = jax.jit(function)  # traced once, for its shapes and for the loop

        def at(index: Any) -> Any:
            return function(jax.tree.map(lambda slope: slope[index], self.slopes))

        def fill(index: Array, stacks: Any) -> Any:
            write = functools.partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
            return jax.tree.map(write, stacks, at(index))

        count, shapes = len(self.used), jax.eval_shape(at, 0)
        blank = jax.tree.map(lambda part: jnp.zeros((count, *part.shape), part.dtype), shapes)
        return lax.fori_loop(0, jnp.sum(self.used), fill, blank)

    def __getitem__(self, index: int) -> "Jet":
        return self.rearranged(lambda parts: parts[index])


class Fixed(NamedTuple):
    """Part of a result that has no derivative, and so takes no room among a jet's slopes."""

    value: Any


def push(function: Callable[..., Any], *arguments: Any, one_by_one: bool = False) -> Jet:
    """`function` of some jets and some constants, as a jet.

    `one_by_one` takes the directions in turn and skips the padding, which suits a costly function.
    """
    first = next(each for each in arguments if isinstance(each, Jet))
    values = [each.value if isinstance(each, Jet) else each for each in arguments]
    if first.used is None:
        return altered(first, value=function(*values))
    slopes = [each.slopes if isinstance(each, Jet) else None for each in arguments]
    moves = jax.tree.map(lambda slope: slope is not None, slopes, is_leaf=lambda x: x is None)
    moving, fixed = eqx.partition(lax.stop_gradient(values) if first.probing else values, moves)
    moving, structure = jax.tree.flatten(moving)

    def split(moving: list[Array]) -> tuple[Any, Any]:
        result = function(*eqx.combine(jax.tree.unflatten(structure, moving), fixed))
        return eqx.partition(result, eqx.is_inexact_array, is_leaf=_is_fixed)

    slopes = jax.tree.leaves(slopes)
    if one_by_one:
        floats, linear, rest = jax.linearize(split, moving, has_aux=True)
        slopes = altered(first, slopes=slopes).each_direction(linear)
    else:
        along = functools.partial(jax.jvp, split, (moving,), has_aux=True)
        count = len(first.used)
        floats, slopes, rest = jax.vmap(along, out_axes=(None, 0, None), axis_size=count)((slopes,))
    value = function(*values) if first.probing else eqx.combine(floats, rest, is_leaf=_is_fixed)
    return altered(first, value=value, slopes=slopes)


def _is_fixed(part: Any) -> bool:
    return isinstance(part, Fixed)


def stage(function: Callable[..., Any]) -> Callable[..., Jet]:
    """Compile `push(function, ...)`."""

    @functools.wraps(function)
    def pushed(*arguments: Any) -> Jet:
        return push(function, *arguments)

    return compiled(pushed)


def differentiated(method: Callable[[Jet], Jet], inputs: Any, usual: Callable[[Any], Any]) -> Any:
    """Call a method that works on jets, as an ordinary JAX function of the pytree `inputs`.

    `usual(inputs)` marks the leaves that are often perturbed. A plain call gives them all slopes,
    padded to `MOST_DIRECTIONS`, so that one compilation serves any few of them. None pads nothing.
    """
    if is_plain(inputs):
        return plainly()(method)(Jet(inputs)).value
    # The floats that are written in users' functions are no parameters, and need no direction.
    inputs = jax.tree.map(_without_literals, inputs, is_leaf=lambda x: isinstance(x, Captured))
    evaluate = jax.custom_jvp(lambda inputs: method(Jet(inputs)).value)
    evaluate.defjvp(functools.partial(_derivative, method, usual), symbolic_zeros=True)
    return evaluate(inputs)


def _without_literals(part: Any) -> Any:
    if not isinstance(part, Captured):
        return part
    return altered(part, literals=lax.stop_gradient(part.literals))


@full_precision
def _derivative(method: Callable, usual: Callable, primals: tuple, tangents: tuple) -> tuple:
    leaves, structure = jax.tree.flatten(primals[0])
    leaves = [_strong(leaf) for leaf in leaves]
    inputs = structure.unflatten(leaves)
    changes = {
        index: change
        for index, change in enumerate(structure.flatten_up_to(tangents[0]))
        if not isinstance(change, SymbolicZero)
        and jnp.issubdtype(leaves[index].dtype, jnp.floating)
    }
    sizes = {index: np.size(leaves[index]) for index in changes}
    count, plain = sum(sizes.values()), is_plain(inputs)

    if plain and is_plain(changes):  # forward mode, in a direction that is known
        direction = np.concatenate([np.zeros(0), *map(np.ravel, changes.values())])
        size = np.max(np.abs(direction), initial=0) or 1.0
        jet = plainly()(method)(_seeded(inputs, sizes, direction[None] / size, usual(inputs)))
        amounts = [np.asarray(size, working_dtype())]
    elif count <= MOST_DIRECTIONS:
        jet = _seeded(inputs, sizes, np.eye(count), usual(inputs) if plain else None)
        jet, amounts = (plainly() if plain else _reversibly)(method)(jet), list(changes.values())
    else:
        # One direction of random signs shows the features of all, and JAX does the rest.
        signs = np.random.default_rng(0).choice([-1, 1], (1, count)) / np.sqrt(count)
        probe = altered(_seeded(inputs, sizes, signs, None), reversible=True, probing=True)

        def probed(moved: dict[int, Array]) -> Any:
            inputs = structure.unflatten(moved.get(n, leaf) for n, leaf in enumerate(leaves))
            return method(altered(probe, value=inputs)).value

        return jax.jvp(probed, ({index: leaves[index] for index in changes},), (changes,))

    def filled(value: Any, change: Array | None) -> Any:
        return zero_from_primal(value, symbolic_zeros=True) if change is None else change

    return jet.value, jax.tree.map(filled, jet.value, _combine(jet.slopes, amounts))


def _strong(leaf: Any) -> Any:
    """An array of a definite type. A Python float, or a weak type, would compile anew."""
    if isinstance(leaf, jax.core.Tracer) or not jax.typeof(leaf).weak_type:
        return leaf
    return np.asarray(leaf, jax.typeof(leaf).dtype)


def _seeded(inputs: Any, sizes: dict[int, int], directions: np.ndarray, usual: Any) -> Jet:
    """A jet whose `directions` run over the entries of the leaves that `sizes` lists."""
    leaves, structure = jax.tree.flatten(inputs)
    rows = len(directions) if usual is None else MOST_DIRECTIONS
    table = np.pad(directions, ((0, rows - len(directions)), (0, 0))).astype(working_dtype())
    parts = dict(
        zip(sizes, np.split(table, np.cumsum([*sizes.values()], dtype=int), 1), strict=False)
    )
    for index, dense in enumerate(jax.tree.leaves(usual)):
        if dense and index not in parts:
            parts[index] = np.zeros((rows, np.size(leaves[index])), table.dtype)
    slopes = (
        parts[index].reshape(rows, *np.shape(leaf)) if index in parts else None
        for index, leaf in enumerate(leaves)
    )
    return Jet(inputs, structure.unflatten(slopes), np.arange(rows) < len(directions))  # pyright: ignore


def _reversibly(method: Callable[[Jet], Jet]) -> Callable[[Jet], Jet]:
    """The method, which switches to loops that can run backwards if it is differentiated again."""

    def again(jet: Jet) -> Jet:
        return altered(method(altered(jet, reversible=True)), reversible=False)

    wrapped = jax.custom_jvp(lambda jet: method(jet))
    wrapped.defjvp(full_precision(lambda primals, tangents: jax.jvp(again, primals, tangents)))
    return wrapped


@compiled
def _combine(slopes: Any, amounts: list[Any]) -> Any:
    weights = jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, amounts)])
    return jax.tree.map(lambda slope: jnp.tensordot(weights, slope[: len(weights)], 1), slopes)
