"""The cost of derivatives, in solves."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import rnn_dmft as rd

from .measure import CASES, Settings, best_times, case, in_new_process, table
from .solver import yardstick_case


def final_output(model: rd.Model, ts: Any) -> jax.Array:
    return rd.solve(model, ts).output[-1]


def rows() -> Iterator[list[Any]]:
    problems = {name: (*case(name), ["gain", "learning_rate", "target"]) for name in CASES}
    model, ts = case("strong")
    sampled = model.replace(target=rd.Sampled(ts[:96:3], np.full(32, 2.0)))
    problems["32 target values"] = sampled, ts, ["target.values"]

    def final(values: dict[str, Any], model: rd.Model, ts: Any) -> jax.Array:
        return final_output(model.replace(**values), ts)

    def directional(values: dict[str, Any], *rest: Any) -> Any:
        first = dict([min(values.items(), key=lambda item: item[0])])
        return jax.jvp(lambda first: final(first, *rest), (first,), (first,))

    calls = [jax.jit(function) for function in (final, directional, jax.grad(final))]
    for name, (model, ts, names) in problems.items():
        arguments = {name: model.parameters()[name] for name in names}, model, ts
        value, forward, reverse = best_times(*(partial(call, *arguments) for call in calls))
        yield [name, 1e3 * value, forward / value, reverse / value]


def time_gradient(start: float | None) -> Callable[[], Any]:
    return partial(jax.grad(rd.critical_time), rd.Model(1.3, initial_variance=start))


def long_gradient() -> Callable[[], Any]:
    model = rd.Model(2.0, initial_variance=1.0)
    return partial(jax.grad(final_output), model, np.linspace(0, 1e4, 101))


def steady_solve() -> Callable[[], Any]:
    return partial(rd.solve, rd.Model(1.3), case("paper")[1])


def run(settings: Settings) -> None:
    table("Derivatives", ["Case", "Solve, ms", "Directional, solves", "Gradient, solves"], rows())
    unit = in_new_process(yardstick_case, "paper").seconds
    calls = {
        "solve, steady start": [steady_solve],
        "grad(critical_time), Gaussian start": [time_gradient, 1.0],
        "grad(critical_time), steady start": [time_gradient, None],
        "gradient of a chaotic solve to t = 1e4": [long_gradient],
    }
    colds = ((name, in_new_process(*call)) for name, call in calls.items())
    header = ["Call", "Seconds", "Yardstick first calls", "Peak MB"]
    table("First calls", header, ([name, c.seconds, c.seconds / unit, c.peak] for name, c in colds))
