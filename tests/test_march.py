"""The one march: what it compiles, how its history grows, and how it runs on an accelerator."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close

import rnn_dmft as rd
from rnn_dmft.numerics import linear, loops

MODEL, TS = rd.Model(1.3, 0.1), np.linspace(0, 80, 21)


def marches(compilations):
    return sum(name == "jit(_scan)" for name in compilations)


def test_curves_grids_and_times_share_one_march(compilations):
    rd.transition(MODEL)
    compilations.clear()
    rd.solve(MODEL, TS), rd.solve(MODEL, TS, two_time=True), rd.crossing_time(MODEL, 0.5)
    assert marches(compilations) == 0
    rd.solve(MODEL, TS, history=10)
    assert marches(compilations) == 1


def test_derivatives_of_both_modes_in_any_few_parameters_share_one_march(compilations):
    def final(**changes):
        return rd.solve(MODEL.replace(**changes), TS).output[-1]

    jax.grad(rd.critical_time)(MODEL)
    compilations.clear()
    forward = jax.jvp(lambda gain: final(gain=gain), (1.3,), (2.0,))[1]
    reverse = jax.grad(lambda both: final(gain=both[0], target=both[1]))((1.3, 1.0))
    assert marches(compilations) == 0
    assert_close(forward, 2 * reverse[0], 2e-6)


@pytest.mark.slow
def test_periods_need_two_capacities_and_a_widened_history_loses_nothing(compilations):
    model = rd.Model(1.5, 0.2, rd.Sinusoid(1.0, 30.0), initial_variance=1.0)
    ts = np.linspace(0, 600, 21)
    solutions = [rd.solve(model.replace(**{"target.period": p}), ts) for p in (1e4, 300, 100, 30)]
    assert marches(compilations) <= 2
    whole = rd.solve(model, ts, history=511)
    assert 150 < whole.blocks < 511  # so nothing was merged, and 63 panels cannot have served
    assert_close(solutions[-1].output, whole.output, 1e-6)


@pytest.mark.slow
def test_a_pool_of_lanes_gives_what_each_lane_does_alone():
    gains = np.linspace(1.8, 1.1, 40)
    batch = jax.vmap(lambda gain: rd.critical_time(MODEL.replace(gain=gain)))(gains)
    assert loops.pool_size(len(gains)) < len(gains)
    assert_close(batch, [rd.critical_time(MODEL.replace(gain=gain)) for gain in gains], 1e-8)


def test_finished_lanes_give_up_their_places():
    def advance(needed, carry, length):
        jax.debug.callback(lambda _: stepped.append(length), carry)
        return jnp.minimum(carry + length, needed)

    def run(needed):
        return loops.pooled(lambda needed, done: done < needed, advance, needed, jnp.zeros((), int))

    needed, stepped = jnp.geomspace(150, 8, 256).astype(int), []
    np.testing.assert_array_equal(jax.vmap(run)(needed), needed)
    jax.effects_barrier()
    assert needed.sum() / sum(stepped) > 0.8 > 2 * needed.mean() / needed.max()


@pytest.mark.parametrize("side", ["cpu", "default"])
def test_linear_algebra_in_the_form_of_each_platform(side, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, **forms: forms[side](*x))
    # Sizes of its own keep each side's programs out of the other's cache.
    random, count = np.random.default_rng(0), 7 if side == "cpu" else 9
    matrix, values = random.normal(size=(count, count)), random.normal(size=(count, 11, count))
    assert_close(linear.transform(matrix, values, 0), np.tensordot(matrix, values, 1), 1e-13)
    assert_close(linear.transform(matrix, values, -1), values @ matrix.T, 1e-13)
    strong = matrix + 10 * np.eye(count)
    assert_close(linear.inverse(strong) @ strong, np.eye(count), 1e-13)
    assert_close(
        linear.joined([matrix, strong], jnp.zeros((count, 2 * count)))[:, count:], strong, 0
    )
    factors, terms = values[..., 0], values[..., 1]
    found = linear.recurrence(jnp.multiply, factors, terms)
    assert_close(found[:, 1:], (terms + factors * found)[:, :-1], 1e-12)
    assert not found[:, 0].any()


def final_output(model):
    return rd.solve(model, TS, two_time=True).correlation.sum()


SAMPLED = MODEL.replace(target=rd.Sampled(TS, np.ones(21)), rule=rd.LeastSquares())


@pytest.mark.parametrize(
    ("function", "model"),
    [
        (jax.grad(rd.critical_time), MODEL),
        pytest.param(jax.grad(final_output), SAMPLED, marks=pytest.mark.slow),
        pytest.param(
            jax.grad(lambda m: rd.stationary(m, 0.1).lyapunov), MODEL, marks=pytest.mark.slow
        ),
        pytest.param(
            jax.grad(lambda m: rd.quasi_static(m, TS).output[-1]), MODEL, marks=pytest.mark.slow
        ),
    ],
    ids=["few-parameters", "many-parameters", "stationary", "quasi-static"],
)
def test_no_product_of_a_gradient_would_use_tf32(function, model, float32):
    model = jax.tree.map(lambda leaf: leaf.astype(np.float32), model)
    text = jax.jit(function).trace(model).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) > 20
    assert [product for product in products if "HIGHEST, HIGHEST" not in product] == []
