"""Properties of the two-time solution that hold for every model."""

import jax
import numpy as np
import pytest
from helpers import assert_close

import rnn_dmft as rd

TS = np.linspace(0, 100, 21)
TIGHT = {"tolerance": 1e-8, "history": 32}


def random_model(seed):
    """Anywhere in the promised range, with extra weight near gain 1."""
    random = np.random.default_rng(seed)
    gain = random.choice(
        [random.uniform(0, 4), random.uniform(1, 2), 1 + 10 ** random.uniform(-2, -1)]
    )
    start = random.choice([None, 10 ** random.uniform(-3, 1)])
    return rd.Model(
        gain, 10 ** random.uniform(-2.5, 1.7), random.uniform(-5, 5), initial_variance=start
    )


def test_a_steady_start_stays_steady():
    model = rd.Model(1.3, 0.0)
    ts, state = np.append(np.linspace(0, 970, 11), np.linspace(973, 1000, 10)), rd.stationary(model)
    solution = rd.solve(model, ts, two_time=True)
    assert np.all(solution.output == 0)
    assert_close(solution.covariance, state.autocovariance(ts[:, None] - ts), 1e-6)
    assert_close(solution.correlation, state.autocorrelation(ts[:, None] - ts), 1e-6)


def test_a_small_start_follows_the_linear_closed_form():
    # Δ(t, s) = Δ₀ exp(-t - s) I₀(2g √(ts)) while tanh is linear.
    ts = TS / 10
    covariance = rd.solve(rd.Model(1.2, 0.0, initial_variance=1e-12), ts, two_time=True).covariance
    exact = np.exp(-ts - ts[:, None]) * np.i0(2.4 * np.sqrt(np.outer(ts, ts)))
    assert_close(covariance / 1e-12, exact, 1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_covariances_are_symmetric_and_positive_semidefinite(seed):
    solution = rd.solve(random_model(seed), TS, two_time=True)
    for matrix in solution.covariance, solution.correlation:
        assert_close(matrix, matrix.T, 1e-14)
        assert np.linalg.eigvalsh(matrix).min() > -1e-6 * max(matrix.max(), 1)


@pytest.mark.slow
def test_errors_fall_with_the_tolerance():
    model = rd.Model(2.0, 0.05, 2.0, initial_variance=1.0)
    exact = rd.solve(model, TS, tolerance=1e-11, history=32).variance
    tolerances = 1e-2, 1e-4, 1e-6, 1e-8
    solutions = [
        rd.solve(model, TS, tolerance=t, history=32 if t < 1e-6 else None) for t in tolerances
    ]
    errors = [np.max(abs(each.variance - exact) / np.maximum(exact, 1)) for each in solutions]
    assert np.all(np.array(errors) < tolerances)
    assert np.all(np.diff(errors) < 0)


@pytest.mark.parametrize("seed", range(10, 16))
def test_symmetries(seed):
    model, factor = random_model(seed), np.random.default_rng(seed).uniform(0.3, 3)
    base = rd.solve(model, TS)
    slower = model.replace(time_constant=factor, learning_rate=model.learning_rate / factor)
    changes = [
        (model.replace(target=-model.target), TS, -1),
        (model.replace(target=model.target / factor, feedback_scale=factor), TS, factor),
        (slower, factor * TS, 1),
    ]
    for changed, ts, scale in changes:
        solution = rd.solve(changed, ts)
        assert_close(scale * solution.output, base.output, 2e-6)
        assert_close(solution.variance, base.variance, 2e-6)
    assert_close(rd.critical_time(slower) / factor, rd.critical_time(model), 1e-5)


@pytest.mark.parametrize("seed", range(100, 124))
def test_random_models_against_a_tighter_and_longer_solve(seed):
    model = random_model(seed)
    time = float(rd.critical_time(model))
    end = 3 * time + 300 if np.isfinite(time) else 300
    ts = np.linspace(0, 1, 101) ** 2 * end
    solution, tight = rd.solve(model, ts), rd.solve(model, np.append(ts, 2 * end), **TIGHT)
    for name in "output", "variance", "stability":
        assert_close(getattr(solution, name), getattr(tight, name)[:-1], 1e-6)

    level = rd.critical_feedback(model)
    if 0 < time < np.inf:
        margin = 1e-5 * max(time, 1)
        later = np.geomspace(time + margin, 2 * end, 101)
        sizes = abs(rd.solve(model, np.append(time - margin, later), **TIGHT).output)
        assert sizes[0] < level < sizes[1:].min()
    else:
        assert level == 0 if time == 0 else abs(tight.output[-1]) < level


def test_the_times_asked_for_do_not_change_the_answer():
    model = rd.Model(1.3, 0.05)
    assert_close(rd.solve(model, [100]).output[0], rd.solve(model, TS).output[-1], 1e-12)


def test_long_runs(tolerance):
    solution = rd.solve(rd.Model(1.3), np.geomspace(1e4, 1e5, 21))
    assert_close(solution.output, 1, tolerance)
    assert solution.blocks < 200


@pytest.mark.core
def test_edge_cases(tolerance):
    for gain in 0, 0.5, 1:
        rest = rd.solve(rd.Model(gain, 1), TS)
        assert not np.any(rest.output) and not np.any(rest.variance)
        assert_close(rest.stability, gain**2, tolerance)
    leak = rd.solve(rd.Model(0, 0, initial_variance=2), TS / 10)
    assert_close(leak.variance, 2 * np.exp(-TS / 5), tolerance)
    assert not np.any(rd.solve(rd.Model(1.5, 1, 0), TS).output)
    dying = rd.solve(rd.Model(0.5, 0.001, initial_variance=1), 1000 * TS)
    assert_close(dying.variance[1:], 0, 1e-12)
    start = rd.solve(rd.Model(2, 1, 1, initial_variance=3), [0])
    assert (start.output[0], start.variance[0]) == (0, 3)


def test_the_solver_steps_one_block_at_a_time():
    model = rd.Model(1.5, 0.2)
    solver = rd.TwoTimeSolver(model)
    state = solver.init()
    while state.time < 100:
        state, piece = solver.step(state, 100.0)
    assert piece.accepted and piece.end == 100
    assert_close(piece.output[-1, 0], rd.solve(model, TS).output[-1], 1e-9)


def test_too_little_history_is_a_failure_and_not_a_wrong_number():
    model, ts = rd.Model(2, 0.01), 200 * TS
    with pytest.raises(rd.SolverError, match="history="):
        rd.solve(model, ts, history=5)
    solution = rd.solve(model, ts, history=5, throw=False)
    assert solution.status == "history_full" and np.isnan(solution.output).all()
    assert "FAILED" in repr(solution)


@pytest.mark.core
def test_one_bad_point_does_not_spoil_a_batch():
    model = rd.Model(1.3, initial_variance=1.0)
    gains = np.array([1.3, -1, np.nan, 12, 0.5])
    batch = jax.jit(jax.vmap(lambda gain: rd.solve(model.replace(gain=gain), TS)))(gains)
    statuses = ["success", "invalid", "invalid", "activation_unresolved", "success"]
    assert list(batch.status.name) == statuses
    assert np.isnan(batch.output[1:4]).all() and "FAILED" in repr(batch)
    for index in 0, 4:
        assert_close(
            batch.output[index], rd.solve(model.replace(gain=gains[index]), TS).output, 1e-8
        )


def test_new_values_never_recompile(compilations):
    def work(model, ts):
        return rd.solve(model, ts), rd.critical_time(model), rd.critical_feedback(model)

    work(rd.Model(1.3, 0.1, 1.0), TS)
    compilations.clear()
    work(rd.Model(2, np.float32(1), np.int64(3), weight_decay=0), list(range(21)))
    assert not compilations
    jax.jit(lambda x: x + 1)(0)
    assert compilations  # the listener does hear them


def test_export():
    solution = rd.solve(rd.Model(1.3), TS, two_time=True)
    data = solution.to_xarray()
    assert data["correlation"].dims == ("time", "other_time")
    assert data["output"].sel(time=100) == solution.output[-1]
    assert (data.attrs["gain"], data.attrs["start"]) == (1.3, "steady start")
