"""Masked arrays and nullable frames."""

import numpy as np
import pandas
import pytest

import rnn_dmft as rd

ROW = np.ma.array([1, 99, 3], mask=[False, True, False])
FRAME = pandas.DataFrame([[1, None, 3], [1, None, 3]]).astype({0: "Int64", 1: "Float64"})


@pytest.mark.parametrize(
    "output",
    [
        np.ma.stack([ROW, ROW]),
        [ROW, ROW],
        (ROW, [1, np.nan, 3]),
        FRAME,
        [[1, pandas.NA, 3]] * 2,
    ],
)
def test_they_are_missing_samples_of_runs(output):
    runs = rd.Runs(rd.Model(1.3), [0, 1, 2], output)
    np.testing.assert_array_equal(runs.output, [[1, np.nan, 3]] * 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda: rd.Sampled([0, 1, 2], ROW),
        lambda: rd.Sampled([0, 1], FRAME),
        lambda: rd.Model(np.ma.masked),
        lambda: rd.solve(rd.Model(1.3), ROW),
    ],
)
def test_elsewhere_they_are_refused_by_name(call):
    with pytest.raises(ValueError, match="masked or missing"):
        call()


def test_complete_ones_are_numbers():
    target = rd.Sampled(np.ma.array([0, 1]), FRAME[[0, 2]].convert_dtypes())
    np.testing.assert_array_equal(target.values, [[1, 3], [1, 3]])
    with pytest.raises(TypeError, match="real numbers"):
        rd.Sampled([0, 1], pandas.Series(["1", "2"]))
