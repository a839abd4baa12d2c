"""What a function's traced program says about it: its identity, its size and its hazards."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

PACKAGE = str(Path(__file__).parents[1])
LAPACK = {"lu", "triangular_solve", "cholesky", "eig", "eigh", "svd", "qr", "geqrf", "schur"}


class Program:
    """A summary of a jaxpr and of all those nested in it.

    Attributes:
        digest: equal for two traces of the same computation, in any process.
        largest: the bytes in its largest array.
        calls_lapack: whether it factorises a matrix.
    """

    def __init__(self, traced: ClosedJaxpr) -> None:
        self.largest, self.calls_lapack = 0, False
        self._known: dict[tuple[int, bool], str] = {}
        self.digest = self._describe(traced, False)

    def _describe(self, item: Any, ours: bool) -> str:
        if isinstance(item, ClosedJaxpr | Jaxpr):
            if (id(item), ours) not in self._known:
                text = "\n".join(self._lines(item, ours))
                self._known[id(item), ours] = hashlib.sha256(text.encode()).hexdigest()
            return self._known[id(item), ours]
        if isinstance(item, tuple | list):
            return ",".join(self._describe(part, ours) for part in item)
        return re.sub(r"0x[0-9a-f]+", "", repr(item))  # addresses differ between processes

    def _lines(self, item: Any, ours: bool) -> Iterator[str]:
        jaxpr = getattr(item, "jaxpr", item)
        yield from (_constant(value, ours) for value in getattr(item, "consts", ()))
        numbers = {var: str(n) for n, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}

        def operands(atoms: Any) -> str:
            return " ".join(
                _constant(a.val, ours) if isinstance(a, Literal) else numbers[a] for a in atoms
            )

        for equation in jaxpr.eqns:
            self.calls_lapack |= equation.primitive.name in LAPACK
            source = getattr(
                getattr(equation.params.get("jaxpr"), "jaxpr", None), "debug_info", None
            )
            inside = ours or PACKAGE in str(getattr(source, "func_src_info", ""))
            settings = [
                self._describe(setting, inside) for setting in sorted(equation.params.items())
            ]
            yield f"{equation.primitive.name} {operands(equation.invars)} {settings}"
            for var in equation.outvars:
                numbers[var] = str(len(numbers))
                if hasattr(var.aval, "dtype"):
                    self.largest = max(self.largest, var.aval.size * var.aval.dtype.itemsize)
                    yield f"{var.aval.dtype} {var.aval.shape}"
        yield operands(jaxpr.outvars)


def _constant(value: Any, ours: bool) -> str:
    """The package's own tables are left out, as their last bits depend on the processor."""
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if ours:
        return str(array.shape) if array.ndim else f"{array.item():.9g}"
    return hashlib.sha256(array.tobytes()).hexdigest()
