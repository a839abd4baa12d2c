"""Each plot draws the right numbers on the axes that it is given, and labels them."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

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
