import numpy as np
import pyarrow as pa
import pytest

from megascale._common import arrays


@pytest.mark.parametrize("values", [[3.0], [4, 1], [0.1, 7.0, 0.2, 0.7], [1.0, np.nan, 2.0]])
def test_the_median_is_numpys(values):
    np.testing.assert_equal(arrays.median(values), np.median(values))


@pytest.mark.parametrize("wanted", [[], [5], [2, 9, 2, 0]])
@pytest.mark.parametrize("values", [[], [2, 5, 11, -1], [[0, 1], [5, 9]]])
def test_among_is_numpys_isin(values, wanted):
    values = np.array(values, np.int64)
    np.testing.assert_array_equal(
        arrays.among(values, wanted), np.isin(values, wanted), strict=True
    )


@pytest.mark.parametrize("kind", [pa.int32(), pa.int64(), pa.float64()])
@pytest.mark.parametrize("first", [0, 3, 11, 12])
def test_floats_of_a_slice_have_nan_for_null(kind, first):
    values = [1, None, 3, 4, None, 6] * 2
    column = pa.table({"x": pa.array(values, kind)}).slice(first)["x"]
    np.testing.assert_array_equal(arrays.floats(column), np.array(values[first:], float))


def test_strings_keep_null_apart_from_empty():
    assert arrays.strings(["é", None, "", "a\udc80"]).to_pylist() == ["é", None, "", "a?"]


@pytest.mark.parametrize("scanner", ["C", "protobuf"])
def test_take_agrees_with_arrows_own(monkeypatch, scanner):
    monkeypatch.setenv("MEGASCALE_SCANNER", scanner)
    columns = {
        "text": ["x", "é", None, ""],
        "whole": [1, None, 3, int(arrays.MISSING)],
        "real": [0.5, None, np.inf, 2.0],
        "flag": [True, False, None, True],
        "list": [["a"], [], None, ["b", "c"]],
    }
    whole = pa.table(columns)
    for table in (whole, whole.slice(1), pa.concat_tables([whole, whole]).slice(2)):
        for index in (np.array([2, 0, 1, 2]), np.zeros(0, int)):
            assert arrays.take(table, index).equals(table.take(index))
