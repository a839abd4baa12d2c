"""The commands. Their docstrings are the help."""

import dataclasses
import importlib.metadata
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter, validators

import rnn_dmft as rd

from . import sweep_file
from .options import PAPER, ModelOptions
from .output import FIGURES, TABLES, check_destination, print_columns, save_figure, save_table
from .quantities import Method, Quantity, quantity_function

app = App(
    name="rnn-dmft",
    help="Mean-field theory and simulation of learning in chaotic recurrent networks.",
    version=lambda: importlib.metadata.version("rnn-dmft"),
    default_parameter=Parameter(negative=()),
)
Output = Annotated[Path | None, Parameter(alias="-o")]
Seed = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**32))]


def _times(duration: float, points: int) -> Any:
    import numpy as np

    from ..checks import NON_NEGATIVE, as_count, as_scalar

    as_scalar("--duration", duration, NON_NEGATIVE)
    return np.linspace(0, duration, as_count("--points", points, 2, 10**7))


def _check_table(output: Path | None, two_time: bool) -> None:
    check_destination(output, TABLES[:1] if two_time else TABLES)
    if two_time and output is None:
        raise ValueError("--two-time needs --output FILE.nc to write to")


@app.command(sort_key=0)
def demo(*, output: Output = Path("rnn-dmft-demo.png")) -> None:
    """Solve the paper's case, print its transition, and draw it.

    Args:
        output: The figure: .png, .pdf or .svg.
    """
    check_destination(output, FIGURES)
    model = PAPER.build()
    from .figures import overview

    print("gain 1.3, learning rate 0.01, target 1, steady start", flush=True)
    _print_transition(rd.transition(model))
    save_figure(overview(model), output or Path())


def _print_transition(found: Any) -> None:
    reason = "" if found.status == "success" else f" ({found.status.name.replace('_', ' ')})"
    print(f"critical feedback y_c = {found.feedback:.10g}")
    print(f"critical time     t_c = {found.time:.7g}{reason}")


@app.command(sort_key=1)
def solve(
    *,
    model: ModelOptions = PAPER,
    duration: float = 400.0,
    points: int = 101,
    two_time: bool = False,
    tolerance: float | None = None,
    history: int | None = None,
    output: Output = None,
) -> None:
    """Predict the output and the variance during learning.

    Args:
        duration: The last time.
        points: How many evenly spaced times to report.
        two_time: Also write C(t, s) and Δ(t, s).
        tolerance: The error allowed. By default 1e-6.
        history: The number of history panels. By default as many as are needed.
        output: A file for all the times: .nc or .csv.
    """
    _check_table(output, two_time)
    built = model.build()
    solution = rd.solve(built, _times(duration, points), two_time, tolerance, history)
    print(built.start)
    shown = {
        name: values
        for name, (axes, values) in solution.columns().items()
        if "other_time" not in axes
    }
    print_columns({"time": solution.ts, **shown})
    if output:
        save_table(solution.to_xarray(), output)


@app.command(sort_key=2)
def critical(
    *,
    model: ModelOptions = PAPER,
    t_max: float | None = None,
    method: Method = "two_time",
    output: Output = None,
) -> None:
    """Find the critical feedback, and the time at which chaos ends.

    Args:
        t_max: The latest time of interest. Weight decay, a stop or a schedule needs one.
        method: The exact theory, or the slow-learning approximation.
        output: A file for the result: .nc or .csv.
    """
    check_destination(output, TABLES)
    built = model.build()
    found = rd.transition(built, t_max, method)
    print(built.start)
    _print_transition(found)
    if output:
        import xarray

        from ..results import model_attributes

        values = {name: float(value) for name, (_, value) in found.columns().items()}
        deadline = float("inf") if t_max is None else t_max
        settings = model_attributes(built) | {"method": method, "t_max": deadline}
        save_table(xarray.Dataset(values | {"status": found.status.name}, attrs=settings), output)


@app.command(sort_key=3)
def simulate(
    *,
    model: ModelOptions = PAPER,
    size: int = 1000,
    trials: int = 16,
    seed: Seed = 0,
    duration: float = 400.0,
    points: int = 101,
    two_time: bool = False,
    independent: bool = False,
    lyapunov: bool = False,
    output: Output = None,
    figure: Path | None = None,
) -> None:
    """Simulate finite networks, and compare them with the theory.

    Args:
        size: Units in each network.
        trials: How many networks.
        seed: Fixes the random draws.
        duration: The last time.
        points: How many evenly spaced times to report.
        two_time: Also write each trial's C(t, s) and Δ(t, s).
        independent: Draw a matrix for each trial, in place of sharing one with random signs.
        lyapunov: Measure the largest Lyapunov exponent.
        output: A file for all trials: .nc or .csv.
        figure: A figure of the networks and the theory: .png, .pdf or .svg.
    """
    _check_table(output, two_time)
    check_destination(figure, FIGURES)
    built, ts = model.build(), _times(duration, points)
    import jax

    options = {"two_time": two_time, "independent": independent, "lyapunov": lyapunov}
    runs = rd.simulate(built, ts, size=size, trials=trials, key=jax.random.key(seed), **options)
    if output:
        save_table(runs.to_xarray().assign_attrs(seed=seed), output)
    print(runs)
    if lyapunov:
        last = runs.lyapunov(0.75 * duration).mean()
        print(f"mean Lyapunov exponent: {runs.lyapunov().mean():.4g}; last quarter: {last:.4g}")
    solution = rd.solve(built, ts)
    columns = {"time": ts, "theory": solution.output, "networks": runs.output.mean(axis=0)}
    if trials > 1:
        comparison = rd.compare(solution, runs)
        print(comparison)
        columns["std. error"] = comparison.standard_error["output"]
    print_columns(columns)
    if figure:
        save_figure(rd.plot.learning_curve(solution, runs).figure, figure)


@app.command(sort_key=4)
def sweep(
    file: Path | None = None,
    /,
    *,
    grid: list[str] | None = None,
    function: Quantity | None = None,
    model: ModelOptions | None = None,
    method: Method | None = None,
    t_max: float | None = None,
    level: float | None = None,
    store: Path | None = None,
    chunk_size: int | None = None,
    distributed: bool = False,
    output: Output = None,
    figure: Path | None = None,
) -> int:
    """Evaluate a quantity over a grid of parameters. The exit status is 3 if any point failed.

    Args:
        file: A TOML file with these settings, [model] and [grid]. Flags override its settings.
        grid: NAME=1,2,3 or NAME=START:STOP:COUNT, with :log for geometric spacing. Repeatable.
            With its period, target or input is the amplitude.
        function: The quantity. By default critical_time.
        method: For critical_time.
        t_max: The latest time of interest, that of final_output, or the end of test_error.
        level: For crossing_time.
        store: A folder that keeps finished points. The same command resumes from it.
        chunk_size: Points per batch.
        distributed: Share the work among the tasks of a Slurm or MPI job, through --store.
        output: A file for the result: .nc or .csv.
        figure: A figure of it: .png, .pdf or .svg.
    """
    flags = {name: value for name, value in locals().items() if name in sweep_file.SETTINGS}
    settings = sweep_file.read(file) if file else {}
    if model and settings.get("model"):
        raise ValueError(f"give the model in {file} or as flags, not both")
    flags["model"] = model and dataclasses.asdict(model)
    axes = [sweep_file.parse_axis(text) for text in grid or []]
    if len(dict(axes)) < len(axes):
        raise ValueError("--grid names a parameter twice; give all its values at once, as in 1,2,3")
    flags["grid"] = settings.get("grid", {}) | dict(axes)
    settings |= {name: value for name, value in flags.items() if value is not None}
    if not settings["grid"]:
        raise ValueError("there is nothing to sweep; pass --grid gain=1.1:1.8:8, or a file")
    return _run_sweep(settings, distributed)


def _run_sweep(settings: dict[str, Any], distributed: bool) -> int:
    output, figure = settings.get("output"), settings.get("figure")
    check_destination(output, TABLES)
    check_destination(figure, FIGURES)
    if figure and sum(len(values) > 1 for values in settings["grid"].values()) > 2:
        raise ValueError(
            "a figure shows one or two swept parameters; leave it out, or fix the rest"
        )
    import jax

    from ..study.sweep import summary, sweep_quietly

    if distributed:
        jax.distributed.initialize()
    options = ModelOptions(**settings.get("model", {})).for_sweep(settings["grid"])
    labels = {options.parameter(label): label for label in settings["grid"]}
    if len(labels) < len(settings["grid"]):
        raise ValueError(f"two of {', '.join(settings['grid'])} are one parameter; keep one")
    model, grid = options.build(), {key: settings["grid"][label] for key, label in labels.items()}
    name, method = settings.get("function", "critical_time"), settings.get("method", "two_time")
    quantity = quantity_function(name, method, settings.get("t_max"), settings.get("level"))
    store, size = settings.get("store"), settings.get("chunk_size")
    data = sweep_quietly(quantity, model, grid, store, size, None)
    data = data.rename({key: label for key, label in labels.items() if key != label})
    data.attrs = {key: value for key, value in data.attrs.items() if key not in data.dims}
    data.attrs |= {key: settings[key] for key in ("method", "t_max", "level") if key in settings}
    if jax.process_index() == 0:
        save_table(data, output)
        if not output:
            rows = data[[name, "status"]].to_dataframe()
            print(rows.to_string(max_rows=None if store is None else 40))
        if figure:
            save_figure(rd.plot.sweep(data).figure, figure)
        print(summary(data))
    return 0 if data["ok"].all() else 3


@app.command(sort_key=5)
def find(
    parameter: str,
    /,
    *,
    value: float,
    function: Quantity = "critical_time",
    model: ModelOptions = PAPER,
    bracket: tuple[float, float] | None = None,
    method: Method = "two_time",
    t_max: float | None = None,
    level: float | None = None,
) -> None:
    """Find the value of a parameter at which a quantity takes a given value.

    Args:
        parameter: Such as learning_rate. The search starts from the model's value of it.
        value: The value that the quantity should take.
        function: The quantity.
        bracket: The lowest and highest value allowed for the parameter.
        method: For critical_time.
        t_max: The latest time of interest, that of final_output, or the end of test_error.
        level: For crossing_time.
    """
    built, name = model.build(), parameter.replace("-", "_")
    quantity = quantity_function(function, method, t_max, level)
    root = rd.find(quantity, built, model.parameter(name), value, bracket=bracket)
    print(f"{name} = {root.parameter:.7g} gives {function} = {value:g} ({root.solves} solves)")


@app.command(sort_key=6)
def figures(folder: Path = Path("figures"), /, *, quick: bool = False, seed: Seed = 0) -> None:
    """Draw the paper's argument as a set of figures.

    Args:
        folder: Where to write them.
        quick: Simulate 16 networks of 1000 units, not 33 of 5000.
        seed: Fixes the random draws.
    """
    folder.mkdir(parents=True, exist_ok=True)
    check_destination(folder / "1-transition.png", FIGURES)
    model = PAPER.build()
    from .figures import argument

    for name, drawn in argument(model, *((1000, 16) if quick else (5000, 33)), seed):
        save_figure(drawn, folder / f"{name}.png")
        sys.stdout.flush()
