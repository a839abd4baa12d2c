"""Each plot draws the right numbers on the axes that it is given, and labels them."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import rnn_dmft as rd

MODEL, TS = rd.Model(1.3, 0.1), np.linspace(0, 100, 21)


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    assert ax.get_xlabel() and ax.get_ylabel()
    figure.canvas.draw()
    plt.close(figure)


def line(ax, label):
    (found,) = (each for each in ax.lines if each.get_label().startswith(label))
    return found.get_xydata()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_learning_curve(ax):
    model = MODEL.replace(target=-1)
    solution = rd.solve(model, TS)
    runs = rd.Runs(model, TS, np.outer([1.0, 1.1, 0.0], solution.output))
    assert rd.plot.learning_curve(solution, runs, ax=ax) is ax
    np.testing.assert_allclose(line(ax, "theory")[:, 1], solution.output)
    np.testing.assert_allclose(line(ax, r"$\hat y_c$")[:, 1], -rd.critical_feedback(model))
    np.testing.assert_allclose(line(ax, "$t_c$")[:, 0], rd.critical_time(model))
    assert ax.get_title() == "steady start\n3 trials, 1 never crossed"


def test_correlation_map(ax):
    solution = rd.solve(MODEL, TS, two_time=True)
    assert rd.plot.correlation_map(solution, ax=ax) is ax
    np.testing.assert_allclose(ax.collections[0].get_array(), solution.correlation)
    with pytest.raises(ValueError, match="two_time=True"):
        rd.plot.correlation_map(rd.solve(MODEL, TS))


def test_correlation_slices(ax):
    solution = rd.solve(MODEL, TS, two_time=True)
    assert rd.plot.correlation_slices(solution, [50], max_lag=50, ax=ax) is ax
    np.testing.assert_allclose(
        line(ax, "$t$ = 50").T, [50 - TS[:11], solution.correlation[10, :11]]
    )


def test_the_well_of_the_potential_vanishes(ax):
    assert rd.plot.potential(MODEL, ax=ax) is ax
    first, *_, last = (each.get_ydata() for each in ax.lines if len(each.get_ydata()) > 1)
    assert 0 < first.argmin() < len(first) - 1 and np.all(np.diff(last) > -1e-12)


def test_phase_diagram(ax):
    assert rd.plot.phase_diagram(MODEL, [1.0, 1.3], ax=ax) is ax
    np.testing.assert_allclose(line(ax, r"$\hat y_c$")[:, 1], [0, 0.195822866873])


def test_critical_times(ax):
    assert rd.plot.critical_times(MODEL, [0.01, 0.1], ax=ax) is ax
    drawn = [line(ax, label)[0, 1] for label in ("two-time", "quasi-static", "incubation")]
    np.testing.assert_allclose(drawn, [229.93, 168.07, 37.775], rtol=1e-3)


@pytest.mark.parametrize("grid", [{}, {"learning_rate": [0.01, 0.1, 1]}], ids=["line", "map"])
def test_sweeps_tell_never_from_failed(ax, grid):
    def time(model):
        return jnp.where(model.gain > 2, jnp.inf, model.gain / model.learning_rate)

    data = rd.sweep(time, MODEL, {"gain": [-1, 1, 1.5, 3], **grid})
    assert rd.plot.sweep(data, ax=ax) is ax
    assert legend(ax) == ["never", "failed"]
    assert ax.get_yscale() == ("log" if grid else "linear")


def test_fit_progress(ax):
    result = rd.fit(lambda model: (model.gain - 2) ** 2, MODEL, "gain")
    assert rd.plot.fit_progress(result, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_ydata(), result.losses)


def test_runs_alone_are_drawn_as_runs(ax):
    runs = rd.Runs(MODEL, TS, np.outer([0.5, 1.0, 2.0], TS / 100))
    assert rd.plot.learning_curve(runs, ax=ax) is ax
    np.testing.assert_allclose(line(ax, "networks").T, [TS, TS / 100])
    assert "theory" not in legend(ax)


@pytest.mark.parametrize(
    ("plot", "argument"),
    [
        (rd.plot.learning_curve, "solution"),
        (rd.plot.correlation_map, "result"),
        (rd.plot.correlation_slices, "result"),
        (rd.plot.potential, "model"),
        (rd.plot.phase_diagram, "model"),
        (rd.plot.critical_times, "model"),
        (rd.plot.sweep, "data"),
        (rd.plot.fit_progress, "result"),
    ],
)
def test_the_wrong_kind_of_argument_is_refused(plot, argument):
    with pytest.raises(TypeError, match=f"{argument} must be"):
        plot(np.ones(3))


def test_axes_in_the_place_of_runs_and_batches_are_refused():
    runs = rd.Runs(MODEL, TS, [TS])
    with pytest.raises(TypeError, match="runs must be of type Runs, got Axes"):
        rd.plot.learning_curve(rd.solve(MODEL, TS), Figure().subplots())
    with pytest.raises(ValueError, match="batch"):
        rd.plot.learning_curve(jax.tree.map(lambda leaf: leaf[None], runs))
