"""The command line."""

import os

import matplotlib.image
import numpy as np
import pytest
import xarray
from helpers import assert_close, python, reference

import rnn_dmft as rd
from rnn_dmft.cli import main, sweep_file

PAPER = reference("two_time")["paper_steady_start"]
SWEEP_FILE = """# ŷ_c over gain
function = "critical_feedback"
output = "levels.csv"

[model]
feedback_scale = 2

[grid]
gain = {start = 1.3, stop = 1.5, count = 2}
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.png").mkdir()
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")

    def run(command, status=0):
        assert main(command.split()) == status
        printed = capsys.readouterr()
        return printed.err if status == 1 else printed.out

    return run


def csv(name):
    return np.genfromtxt(name, delimiter=",", names=True, dtype=None, encoding="utf-8")


@pytest.mark.core
def test_demo(run):
    printed = run("demo")
    assert "0.1958228669" in printed and "229.931" in printed
    assert matplotlib.image.imread("rnn-dmft-demo.png").std() > 0.1


def test_solve_writes_netcdf_and_csv(run):
    run("solve --points 11 -o curve.csv")
    assert_close(csv("curve.csv")["output"][1:], PAPER["output"], 1e-6)
    run("solve --points 11 --two-time --target -1 -o curve.nc")
    data = xarray.load_dataset("curve.nc")
    assert_close(data["correlation"][-1, 1:], PAPER["correlation_with_last_time"], 1e-6)
    assert data.attrs["target"] == -1


def test_critical(run):
    assert "inf (never)" in run("critical --gain 2 -o found.nc")
    assert xarray.load_dataset("found.nc")["critical_time"] == np.inf
    run("critical -o found.csv")
    assert_close(csv("found.csv")["critical_time"], PAPER["critical_time"], 1e-5)


def test_simulate(run):
    flags = "--gain 1.8 --learning-rate 0.3 --target 1.5 --initial-variance 1 --duration 30"
    printed = run(
        f"simulate {flags} --size 800 --trials 24 --points 11 -o runs.nc --figure runs.png"
    )
    assert "never_crossed=0" in printed and "standard errors" in printed
    assert xarray.load_dataset("runs.nc")["output"].shape == (24, 11) and os.path.getsize(
        "runs.png"
    )


def test_find(run):
    assert "gain = 1.855589" in run("find gain --function critical_feedback --value 1")


def test_sweep_from_flags_ends_with_its_failures(run):
    grids = "--grid gain=1.3,-1,nan --grid feedback-scale=1:100:3:log"
    printed = run(
        f"sweep --function critical_feedback {grids} -o map.nc --figure map.png", status=3
    )
    assert printed.splitlines()[-1] == "6 of 9 points failed: 6 invalid"
    levels = xarray.load_dataset("map.nc")["critical_feedback"]
    assert_close(levels[0], 0.195822866873 / np.array([1, 10, 100]), 1e-10)


@pytest.mark.parametrize(
    "saved", [SWEEP_FILE, "\ufeff" + SWEEP_FILE.replace("\n", "\r\n")], ids=["unix", "windows"]
)
def test_sweep_from_a_file(run, tmp_path, saved):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "sweep.toml").write_bytes(saved.encode())
    assert run("sweep work/sweep.toml").splitlines()[-1] == "0 of 2 points failed"
    expected = [rd.critical_feedback(rd.Model(gain)) / 2 for gain in (1.3, 1.5)]
    assert_close(csv("work/levels.csv")["critical_feedback"], expected, 1e-12)


def test_a_sweep_file_takes_dotted_names_and_the_home_folder(tmp_path):
    (tmp_path / "sweep.toml").write_text('store = "~/run"\n[grid]\ntarget.period = [5, 10]')
    settings = sweep_file.read(tmp_path / "sweep.toml")
    assert settings["grid"] == {"target.period": [5, 10]}
    assert settings["store"] == tmp_path.home() / "run"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (SWEEP_FILE.replace("output", "ouput").encode(), "unknown key 'ouput'"),
        (SWEEP_FILE.replace("feedback_scale", "scale").encode(), "unknown key 'scale' in [model]"),
        (SWEEP_FILE.replace("count", "num").encode(), "unknown key 'num'"),
        (SWEEP_FILE.replace("gain =", "gian =").encode(), "'gian'"),
        (
            SWEEP_FILE.replace("= 2\n", '= "2"\n').encode(),
            "feedback_scale in [model] must be a number",
        ),
        (SWEEP_FILE.replace("= 2\n", "= 2,5\n").encode(), "line 6"),
        (SWEEP_FILE.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_sweep_file_names_its_fault(run, tmp_path, content, words):
    (tmp_path / "sweep.toml").write_bytes(content)
    assert words in run("sweep sweep.toml", status=1)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("solve --learning-rate -1", "learning_rate must be finite and at least 0"),
        ("solve --duration -1", "--duration"),
        ("solve -o curve.txt", ".nc or .csv"),
        ("solve -o missing/curve.nc", "no folder missing"),
        ("sweep --grid gain=1,2 --figure taken.png", "it is a folder"),
        ("sweep --target 1 2 --grid target=1,2", "a number would replace it"),
        ("sweep --period 5 --grid target=1 --grid target.amplitude=2", "one parameter"),
        ("find period --value 1", "--period"),
        ("find gain --weight-decay 0.01 --value 300 --bracket 1.2 1.4", "t_max"),
        ("critical --weight-decay 0.01", "t_max"),
        ("simulate --size 1000000", "GB"),
        ("sweep --grid gain=1:2", "START:STOP:COUNT"),
        ("sweep --grid gain=1 --grid gain=2", "twice"),
        (
            "sweep --grid gain=1,2 --grid target=1,2 --grid weight_decay=0,1 --figure a.png",
            "one or two",
        ),
        ("sweep missing.toml", "missing.toml"),
        ("find gain --function crossing_time --value 1", "needs a level"),
        ("solve --input-period 5", "needs --input"),
        ("solve --teacher-forcing 2", "teacher_forcing must be from 0 to 1"),
        ("solve --schedule 1 0", "one more number than --schedule-times"),
        ("sweep --grid gain=1,2 --function test_error", "needs t_max"),
        ("sweep --grid gain=1,2 --function test_error --t-max 9", "needs a learning_stop"),
    ],
)
def test_errors_are_one_line(run, command, words):
    (line,) = run(command, status=1).splitlines()
    assert words in line


def test_an_unwritable_output_fails_before_the_work(run, monkeypatch):
    def read_only(_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "fsync", read_only)  # permissions would not stop root
    assert "cannot write map.nc" in run("sweep --grid gain=1,2 --store kept -o map.nc", status=1)
    assert not os.path.exists("kept")


def test_with_a_period_the_target_is_the_amplitude(run):
    flags = "--function final_output --t-max 15 --learning-rate 0.5"
    run(f"sweep {flags} --period 20 --grid target=0.5,1 -o amplitudes.csv")
    run(f"sweep {flags} --grid period=20,30 -o periods.csv")
    amplitudes, periods = csv("amplitudes.csv"), csv("periods.csv")
    assert amplitudes["target"].tolist() == [0.5, 1] and periods["period"].tolist() == [20, 30]
    expected = rd.solve(rd.Model(1.3, 0.5, rd.Sinusoid(1, 20)), [15]).output[0]
    assert_close([amplitudes["final_output"][1], periods["final_output"][0]], expected, 1e-9)


@pytest.mark.slow
def test_driven_models_are_swept_for_their_test_error_and_searched(run, tmp_path):
    (tmp_path / "sweep.toml").write_text(
        'function = "test_error"\nt_max = 12\n[model]\nlearning_rate = 0.5\nlearning_stop = 8\n'
        "teacher_forcing = 0.5\nschedule = [1, 0.5]\nschedule_times = 4\n"
        "[grid]\ninput = [0.7]\ninput_period = [9]\nnoise_variance = [0.1, 0.2]"
    )
    run("sweep sweep.toml -o errors.csv")
    terms = {"input": rd.Sinusoid(0.7, 9), "schedule": rd.Steps([4], [1, 0.5])}
    model = rd.Model(1.3, 0.5, learning_stop=8, teacher_forcing=0.5, noise_variance=0.2, **terms)
    expected = rd.solve(model, [12]).error(8, 12)
    assert_close(csv("errors.csv")["test_error"][1], expected, 1e-9)
    # An input takes the place of feedback, in squares.
    printed = run("find input --input 0.1 --function critical_feedback --value 0.1")
    assert_close(float(printed.split()[2]), np.sqrt(0.195822866873**2 - 0.01), 1e-6)


def test_an_error_has_no_traceback_and_a_nonzero_status():
    done = python("-m", "rnn_dmft", "critical", "--gain", "nan", check=False)
    assert done.returncode == 1 and "gain" in done.stderr and "Traceback" not in done.stderr


def test_help_does_not_import_jax():
    done = python("-X", "importtime", "-m", "rnn_dmft", "--help")
    assert "simulate" in done.stdout and " cyclopts" in done.stderr and " jax" not in done.stderr


@pytest.mark.slow
def test_a_second_run_compiles_nothing(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    environment["JAX_EXPLAIN_CACHE_MISSES"] = "1"
    first, second = (python("-m", "rnn_dmft", "critical", env=environment) for _ in range(2))
    assert "PERSISTENT COMPILATION CACHE MISS" in first.stderr
    assert "PERSISTENT COMPILATION CACHE MISS" not in second.stderr
    assert first.stdout == second.stdout


@pytest.mark.slow
def test_rectified_networks_from_flags_and_files(run, tmp_path):
    (tmp_path / "sweep.toml").write_text(
        'function = "critical_feedback"\n[model]\ngain = 1.7\nactivation = "relu"\n'
        "[grid]\nbias = [1, 2]\nmean_coupling = [-5]"
    )
    run("sweep sweep.toml -o levels.csv")
    assert_close(csv("levels.csv")["critical_feedback"], [0.675217054, 1.350434108], 1e-6)
    flags = "--gain 1.7 --learning-rate 0.1 --activation relu --bias 1 --mean-coupling -5"
    assert "mean_rate" in run(f"solve {flags} --initial-variance 0.6 --duration 60 -o curve.csv")
    assert_close(
        csv("curve.csv")["mean"][-1], reference("driven_two_time")["relu"]["mean"][-1], 1e-6
    )
