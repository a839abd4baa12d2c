"""Calls of a user's function, with the verdicts of the package's functions inside it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..checks import TooLarge
from ..model.model import Model
from ..numerics.programs import Captured
from ..progress import nested
from ..status import ANSWERS, code, listening, trace_state

Output = TypeVar("Output")
Values = dict[str, Any]

INVALID, NOT_FINITE = code("invalid"), code("not_finite")
SILENT = -1


class Heard(NamedTuple):
    """The verdicts given during one call, or a batch of calls, as status codes.

    Attributes:
        raised: the worst of those that a call outside a study would have raised, if a failure.
        worst: the worst of all, or `SILENT` if there were none.
    """

    raised: Any
    worst: Any

    def status(self, has_nan: Any, has_inf: Any) -> Any:
        """The status code of the call, given what its result holds."""
        where = _library([*self, has_nan]).where
        failure = where(self.worst >= ANSWERS, self.worst, NOT_FINITE)
        answer = where(has_inf & (self.worst > 0) & (self.worst < ANSWERS), self.worst, 0)
        # A comparison or a `where` can turn a failure's NaN into an innocent number.
        return where(self.raised >= ANSWERS, self.raised, where(has_nan, failure, answer))


def worst(codes: Iterable[Any], start: Any = 0) -> Any:
    """The first failure, which is the cause of later ones; or else the most telling answer."""
    result = np.int32(start) if isinstance(start, int) else start
    for later in codes:
        library = _library([result, later])
        latest = library.maximum(result, library.asarray(later).max())
        result = library.where(result < ANSWERS, latest, result)
    return result


def _library(values: list[Any]) -> Any:
    """NumPy where it will do, since JAX compiles each operation on its first use."""
    return jnp if any(isinstance(value, jax.core.Tracer) for value in values) else np


def listen(function: Callable[[Model], Output], model: Model) -> tuple[Output, Heard]:
    with listening() as verdicts, nested():
        result = function(model)
    raised = worst(verdict.code for verdict in verdicts if verdict.throw)
    return result, Heard(raised, worst((verdict.code for verdict in verdicts), SILENT))


@jax.jit
def changed(model: Model, values: Values) -> tuple[Model, Array]:
    """`model.replace` in one quick call, which says whether the values are valid."""
    model = model.replace(**values)
    return model, model.valid()


def is_transformed() -> bool:
    """Whether this runs under `jit`, `vmap` or `grad`, whose tracers a closure could hide."""
    state = trace_state()
    with jax.core.eval_context():
        return state != trace_state()


def is_invalid_input(error: Exception) -> bool:
    """Whether this may be the refusal of a bad value, which under `jit` would be a status."""
    return isinstance(error, ValueError) and not isinstance(error, TooLarge)


class Varied(eqx.Module):
    """A traced function of a model, as a function of some parameters. Call it with a dict."""

    captured: Captured
    others: dict[str, Array]

    def __init__(self, function: Callable[[Model], Any], model: Model, examples: Values) -> None:
        # A target's own parameters stay known, since they decide the size of the history.
        self.others = {name: x for name, x in model.parameters().items() if "." not in name}

        def call(others: dict[str, Array], values: Values) -> Any:
            return function(model.replace(**others | values))

        try:
            self.captured = Captured(call, self.others, examples)
        except jax.errors.JAXTypeError as error:
            raise untraceable() from error

    def __call__(self, values: Values) -> Any:
        return self.captured(self.others, values)

    def equations(self) -> list[Any]:
        """Every operation of the program, at any depth."""
        return list(_equations(self.captured.program.jaxpr))

    def iterates(self) -> bool:
        """Whether it loops until some condition holds, as solvers do."""
        return any(equation.primitive.name == "while" for equation in self.equations())


def _equations(item: Any) -> Iterator[Any]:
    for part in item if isinstance(item, tuple | list) else [item]:
        for equation in getattr(part, "eqns", ()):
            yield equation
            for setting in equation.params.values():
                yield from _equations(setting)


def untraceable() -> TypeError:
    return TypeError(
        "the function is traced by JAX, so it cannot turn a parameter into a Python or "
        "NumPy number; write it with jax.numpy, and with jnp.where in place of if"
    )


class Function:
    """A function of a model that a study calls plainly, and traces only if it must."""

    def __init__(self, call: Callable[[Model], Any], model: Model, examples: Values) -> None:
        self.call, self.model, self.examples = call, model, examples
        self.trace_error: Exception = untraceable()

    @functools.cached_property
    def traced(self) -> Varied | None:
        """None if it cannot be traced, as with a Python `if` on a parameter; see `trace_error`."""
        try:
            return Varied(self.call, self.model, self.examples)
        except Exception as error:  # a user's code can refuse a tracer in any way
            self.trace_error = error
            return None

    @functools.cached_property
    def hides_verdicts(self) -> bool:
        """Whether, having given no verdict, it is worth a call with the user's `jit` turned off.

        Only the theory turns `jit` on again. Other loops would crawl.
        """
        equations = self.traced.equations() if self.traced else []
        programs = [e.params["jaxpr"] for e in equations if e.primitive.name == "jit"]
        places = "".join(str(p.jaxpr.debug_info.func_src_info) for p in programs).replace("\\", "/")
        return "rnn_dmft/theory/" in places and "rnn_dmft/network/" not in places
