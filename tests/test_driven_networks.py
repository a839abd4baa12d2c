"""Finite networks with an input, noise, teacher forcing, a schedule or a term of one's own."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import approx, assert_close

import rnn_dmft as rd
from rnn_dmft.network.noise import BrownianCells
from rnn_dmft.network.start import find_start

KEY, TS, SLOW = jax.random.key(0), np.linspace(0, 20, 11), pytest.mark.slow
LIMIT = 4.5  # standard errors; each comparison takes the largest of many
DRIVEN = rd.Model(
    1.1,
    0.2,
    1.5,
    input=rd.Steps([8.0], [[0.8, 0.0], [0.3, -1.2]]),
    noise_variance=0.8,
    teacher_forcing=0.7,
    schedule=rd.Steps([5.0, 9.0], [1.0, 0.0, 0.6]),
    learning_stop=15.0,
)
NOISY = rd.Model(0.0, 0.0, noise_variance=0.3, initial_variance=0.3, time_constant=2.0)


class Cue(rd.Term):
    """The target reaches the units through weights of its own, with some noise."""

    strength: jax.Array

    def field(self, now):
        return self.strength * now.target

    def noise(self):
        return self.strength**2 / 4


def worst(model, runs):
    return max(rd.compare(rd.solve(model, runs.ts), runs).largest_deviations.values())


def scaled(model, name, factor):
    return model.replace(**{name: factor * model.parameters()[name]})


@pytest.mark.core
def test_driven_networks_follow_the_theory_and_not_one_with_a_wrong_term():
    runs = rd.simulate(DRIVEN, TS, size=500, trials=64, key=KEY)
    assert worst(DRIVEN, runs) < LIMIT
    for name in "input.values", "noise_variance", "teacher_forcing", "schedule.values":
        for factor in 0.8, 1.2:
            assert worst(scaled(DRIVEN, name, factor), runs) > 1.5 * LIMIT, name
    errors = runs.error(15, 20)
    assert abs(errors.mean() - rd.solve(DRIVEN, TS).error(15, 20)) < LIMIT * errors.std() / 8


@SLOW
def test_stiff_least_squares_with_noise_follows_the_theory():
    target, rule = rd.Sinusoid(1.0, 10.0), rd.LeastSquares()
    model = rd.Model(1.2, 100.0, target, rule=rule, noise_variance=0.4, initial_variance=1.0)
    runs = rd.simulate(model, TS / 4, size=300, trials=24, key=KEY)
    assert worst(model, runs) < LIMIT < worst(scaled(model, "noise_variance", 1.2), runs)


@SLOW
def test_a_term_of_ones_own_reaches_the_networks():
    # The cue is silent before t = 0, and its noise is not.
    model, ts = rd.Model(0.0, 0.0, 0.5, terms=[Cue(jnp.array(2.0))]), TS / 4
    runs = rd.simulate(model, ts, size=400, trials=64, key=KEY)
    assert_close(runs.variance.mean(0), 1 + np.expm1(-ts) ** 2, 0.04)
    assert runs.network(3)[0].input_weights.shape == (400, 1)


@pytest.mark.slow
def test_noise_alone_is_an_ornstein_uhlenbeck_process_also_between_steps():
    # Steps are 1/8 long, and these times lie midway, where a straight line would lack 3%.
    ts = np.arange(50) * 2 + 1 / 16
    runs = rd.simulate(NOISY, ts, size=32, trials=250, key=KEY, keep_states=True, lyapunov=True)
    assert runs.variance.mean() == approx(0.3, rel=0.01)
    lagged = np.mean(runs.states[:, 1:] * runs.states[:, :-1])
    assert lagged == approx(0.3 / np.e, abs=0.003)
    assert_close(runs.lyapunov(), -0.5, 1e-6)  # the tangent sees no noise


def test_the_key_fixes_the_noise_and_neither_times_nor_steps_change_it():
    def final(ts, key=KEY, tolerance=1e-4):
        model = DRIVEN.replace(initial_variance=1.0)
        runs = rd.simulate(model, ts, size=30, trials=16, key=key, tolerance=tolerance)
        return np.array([runs.output[:, -1], runs.variance[:, -1]])

    usual = final(TS)
    np.testing.assert_array_equal(final(TS), usual)
    np.testing.assert_array_equal(final(np.geomspace(0.013, 20, 11)), usual)
    assert abs(final(TS, jax.random.key(1)) - usual).max() > 0.1
    tight = final(TS, tolerance=1e-6)
    assert 0 < abs(tight - usual).max() < 0.01
    assert np.all(abs((tight - usual).mean(1)) < 0.01 * tight.std(1))


def test_any_part_of_a_cell_has_the_statistics_of_brownian_motion():
    cells = BrownianCells(KEY, jnp.array(0.5), (200_000,))
    path = jax.jit(lambda start, end: cells.evaluate(start, end))
    edges = [-1.5, -1.41, -1.25, -1.125, -1.0]
    parts = [path(*pair) for pair in zip(edges, edges[1:], strict=False)]
    standard = [x / np.sqrt(part.dt) for part in parts for x in (part.W, 12**0.5 * part.H)]
    assert_close(np.cov(standard), np.eye(8), 0.012)
    assert_close(sum(part.W for part in parts), path(-1.5, -1.0).W, 1e-12)


@pytest.mark.parametrize("gain", [0.0, 1.4, 1.55, 2.5])
def test_the_steady_start_allows_for_noise_and_the_held_input(gain):
    model = rd.Model(gain, noise_variance=0.125, input=0.0 if gain < 2 else 0.5)
    start, state = jax.jit(find_start)(model, 10**6), rd.stationary(model)
    assert start.variance == approx(state.variance, rel=1e-2)
    assert np.isfinite(start.least_speed) == (gain > 1.475568)


def test_a_reservoir_takes_input_weights_and_forces_only_while_it_learns():
    model = rd.Model(1.0, 0.0, 2.0, input=rd.Sinusoid([1.0, 3.0], 4.0, 0.5), teacher_forcing=0.25)
    arrays = {"connectivity": np.zeros((2, 2)), "feedback": [1.0, -1.0]}
    reservoir = rd.Reservoir(model, **arrays, input_weights=np.eye(2))
    rest = reservoir.init(x=[0.0, 0.0])
    assert_close(reservoir(1.0, rest).x, model.input(1.0) + np.array([0.5, -0.5]), 1e-14)
    assert_close(reservoir(1.0, rest, False).x, model.input(1.0), 1e-14)
    assert_close(reservoir(-7.0, rest, False).x, model.input(0.0), 1e-14)
    assert rd.Reservoir(model, 5, KEY).input_weights.shape == (5, 2)
    with pytest.raises(ValueError, match=r"input_weights must have shape \(2, 2\)"):
        rd.Reservoir(model, **arrays, input_weights=[1.0, 2.0])
    with pytest.raises(ValueError, match="has no input"):
        rd.Reservoir(rd.Model(1.0), **arrays, input_weights=[1.0, 2.0])


@SLOW
def test_a_reservoirs_noise_serves_diffrax():
    reservoir = rd.Reservoir(NOISY, 2000, KEY)
    path = diffrax.VirtualBrownianTree(0, 8, 0.1, (2000,), KEY, diffrax.SpaceTimeLevyArea)
    terms = diffrax.MultiTerm(diffrax.ODETerm(reservoir), reservoir.noise_term(path))
    ys = diffrax.diffeqsolve(terms, diffrax.ShARK(), 0, 8, 0.25, reservoir.init(KEY)).ys
    assert np.mean(ys.x**2) == approx(0.3, rel=0.1) and not np.any(ys.readout)


def test_a_negative_schedule_ends_the_run_at_its_time():
    model = rd.Model(1.5, 0.1, schedule=rd.Sinusoid(1.0, 14.6))
    runs = rd.simulate(model, [30], size=4, key=KEY, throw=False)
    assert runs.status == "negative_pace" and runs.reached == approx(7.3, abs=1e-4)
    with pytest.raises(rd.SolverError, match=r"negative_pace.*t = 7\.3"):
        rd.simulate(model, [30], size=4, key=KEY)


# Without gain or feedback φ stays at 1/2, so that ŷ* - ŷ = exp(-α t / 4).
LINEAR = rd.Model(0.0, 2.0, feedback_scale=0.0, activation=jax.nn.sigmoid)


def linear_error(rate, start, end):
    return jnp.sqrt(
        (jnp.exp(-rate * start / 2) - jnp.exp(-rate * end / 2)) / (end - start) * 2 / rate
    )


def test_the_error_over_any_window_needs_no_samples():
    runs = rd.simulate(LINEAR, [5, 3000], size=2, key=KEY)
    for window in (0, 0.3), (0.71, 4.2), (1.0, 3000):
        assert runs.error(*window)[0] == approx(linear_error(2.0, *window), rel=1e-3)
    slow = rd.simulate(LINEAR.replace(learning_rate=1e-3), [5, 3000], size=2, key=KEY)
    assert len(slow.residuals) > 1
    assert slow.error()[0] == approx(linear_error(1e-3, 5, 3000), rel=1e-6)
    for window in (4, 4), (9, 7), (-1, 5), (5, 3001), (np.nan, 5):
        with pytest.raises(ValueError, match="start"):
            runs.error(*window)


def test_the_error_of_the_users_own_runs_uses_their_samples():
    ts = np.linspace(1, 5, 401)
    output = 1 - np.exp(-ts / 2)[None, :, None] * np.array([0.6, 0.8])
    output[0, 0] = np.nan
    runs = rd.Runs(rd.Model(1.3, target=[1.0, 1.0]), ts, output)
    assert runs.error(1.234, 4.567)[0] == approx(linear_error(2.0, 1.234, 4.567), rel=1e-4)
    assert np.isnan(runs.error()[0])
    with pytest.raises(ValueError, match="from 1 to 5"):
        runs.error(0.5, 2)


@SLOW
def test_the_error_of_noisy_networks_is_differentiated_without_callbacks():
    def error(model):
        return rd.simulate(model, [0, 20], size=10, trials=2, key=KEY).error(3.3, 18.1).sum()

    # Learning is slow enough that every step is a whole cell, so the steps do not move.
    model = DRIVEN.replace(initial_variance=1.0, learning_rate=0.02, noise_variance=0.05)
    assert "callback" not in jax.jit(error).lower(model).as_text()
    # A noisy path is rough in the time of the stop, so that derivative is taken with D = 0.
    quiet = model.replace(noise_variance=0.0, learning_stop=14.97)
    cases = (model, "noise_variance"), (model, "teacher_forcing"), (quiet, "learning_stop")
    for model, name in cases:
        gradient = jax.grad(error)(model)
        low, high = (error(scaled(model, name, 1 + h)) for h in (-1e-5, 1e-5))
        slope = (high - low) / (2e-5 * getattr(model, name))
        assert getattr(gradient, name) == approx(slope, rel=1e-3), name


@SLOW
def test_runs_without_a_critical_time_in_theory_are_still_reported():
    ts = np.linspace(0, 40, 41)
    output = np.tanh(ts / np.array([[10.0], [20.0], [40.0]]))

    def runs_of(**changes):
        runs = rd.Runs(rd.Model(1.3, 0.2, **changes), ts, output)
        assert "trials=3" in repr(runs) and runs.to_xarray()["critical_time"].size == 3
        assert rd.plot.learning_curve(runs).lines
        return runs

    moving = runs_of(input=rd.Sinusoid(0.1, 9.0))
    with pytest.warns(UserWarning, match="input"):
        assert moving.aligned() is moving and np.isnan(moving.critical_times).all()
    forced = runs_of(teacher_forcing=0.5)
    assert_close(forced.aligned().critical_times, forced.critical_times[1], 0.01)
    paced = runs_of(schedule=rd.Steps([5.0], [0.5, 1.0]))
    assert_close(paced.aligned().critical_times, rd.critical_time(paced.model, 40.0), 0.01)


def test_fit_keeps_forcing_and_a_schedule_within_their_ranges():
    def loss(model):
        return (
            jnp.sum((model.schedule.values - jnp.array([2, -1, -1])) ** 2) - model.teacher_forcing
        )

    found = rd.fit(loss, DRIVEN, ["schedule", "teacher_forcing"]).model
    assert_close([*found.schedule.values, found.teacher_forcing], [2, 0, 0, 1], 0.01)


def test_a_store_tells_the_kinds_of_input_apart(tmp_path):
    class Ramp(rd.Sinusoid):
        def __call__(self, t):
            return self.amplitude * t / self.period

    def swept(signal):
        model, grid = rd.Model(1.3, input=signal), {"noise_variance": [0.1, 0.2]}
        return rd.sweep(lambda model: 2 * model.noise, model, grid, tmp_path)["value"]

    for _ in range(2):
        assert_close(swept(rd.Sinusoid(1.0, 5.0)), [0.2, 0.4], 1e-14)
    with pytest.raises(ValueError, match="another model"):
        swept(Ramp(1.0, 5.0))
