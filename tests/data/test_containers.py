"""Input from polars, Arrow, Dask and pandas extension arrays."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context

from skvar import NestedVarianceAnalyzer, TrendFilterMean
from skvar._data.columns import convert_to_pandas, read_numbers

N_ROWS = 60
RNG = np.random.default_rng(0)
TIMES = np.arange(N_ROWS)
DOSES = RNG.integers(0, 20, N_ROWS)
GRADES = RNG.choice(["low", "mid", "high"], N_ROWS)
Y = DOSES + 5 * (GRADES == "high") + RNG.normal(size=N_ROWS)

CONVERTERS = {
    "polars": lambda frame: frame,
    "arrow": pl.DataFrame.to_arrow,
    "arrow-backed pandas": lambda frame: frame.to_pandas(use_pyarrow_extension_array=True),
}
NESTED_COLUMNS = {
    "struct": pl.Series([{"a": 1, "b": 2}] * N_ROWS),
    "array": pl.Series(np.ones((N_ROWS, 2))),
    "list": pl.Series([[1, 2]] * N_ROWS),
}


def fit_predict(X, y=Y, **options):
    return NestedVarianceAnalyzer(**options).fit(X, y).predict(X)


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize("column", NESTED_COLUMNS.values(), ids=NESTED_COLUMNS)
def test_nested_column_raises_only_if_used(convert, column):
    X = convert(pl.DataFrame({"dose": DOSES, "metadata": column}))
    assert_allclose(fit_predict(X, terms=["dose"]), fit_predict(DOSES[:, None]))
    with pytest.raises(ValueError, match="'metadata' contains nested values"):
        fit_predict(X)


@pytest.mark.parametrize("dtype", [pl.Float16, pl.Int128, pl.UInt128])
def test_float16_and_128_bit_integers_match_float64(dtype):
    X = pl.DataFrame({"t": TIMES, "dose": DOSES})
    y = pl.Series(np.rint(np.abs(Y)))
    assert_allclose(fit_predict(X.cast(dtype), y.cast(dtype)), fit_predict(X, y))
    actual = TrendFilterMean(30).fit(X.cast(dtype), y.cast(dtype), (y + 1).cast(dtype))
    assert_allclose(actual.trend_, TrendFilterMean(30).fit(X, y, y + 1).trend_)


def test_arrow_float16_is_converted_exactly():
    values = Y.astype(np.float16)
    assert_array_equal(convert_to_pandas(pa.table({"y": values}))["y"], values)


def test_numpy_float16_column_can_be_categorical():
    X = pd.DataFrame({"g": (TIMES % 3).astype(np.float16)})
    assert_allclose(fit_predict(X, terms="C(g)"), fit_predict(X.astype(float), terms="C(g)"))
    assert X["g"].dtype == np.float16


def test_int128_is_exact_within_int64_and_float_outside():
    nanoseconds = [2**62, 2**62 + 1]
    assert convert_to_pandas(pl.Series(nanoseconds, dtype=pl.Int128)).tolist() == nanoseconds
    large = pl.Series([2**100, None], dtype=pl.Int128)
    assert_array_equal(read_numbers(large, "y"), [2.0**100, np.nan])


@pytest.mark.parametrize("as_pandas", [False, True])
@pytest.mark.parametrize(
    ("ordered", "expected"),
    [(True, ["grade[mid]", "grade[high]"]), (False, ["grade[low]", "grade[mid]"])],
)
def test_dictionary_levels_are_sorted_unless_ordered(ordered, expected, as_pandas):
    X = pa.table({"t": TIMES, "grade": pd.Categorical(GRADES, ["low", "mid", "high"], ordered)})
    X = pa.concat_tables([X[:20], X[20:]])
    X = X.to_pandas(types_mapper=pd.ArrowDtype) if as_pandas else X
    assert TrendFilterMean(30).fit(X, Y).covariate_names_ == expected
    assert_array_equal(convert_to_pandas(X)["grade"], GRADES)


def test_dictionary_keeps_value_type_and_nulls():
    column = pa.DictionaryArray.from_arrays([0, None, 1], [10, 2])
    converted = convert_to_pandas(pa.table({"size": column}))["size"]
    assert converted.cat.categories.tolist() == [2, 10]
    assert converted.cat.codes.tolist() == [1, -1, 0]


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_float_nan_is_dropped_as_missing(convert):
    doses, y = np.where(TIMES == 3, np.nan, DOSES), np.where(TIMES == 7, np.nan, Y)
    X, target = convert(pl.DataFrame({"dose": doses})), convert(pl.DataFrame({"y": y}))["y"]
    model = NestedVarianceAnalyzer(missing="drop").fit(X, target)
    expected = NestedVarianceAnalyzer(missing="drop").fit(pd.DataFrame({"dose": doses}), y)
    assert model.n_dropped_ == 2
    pd.testing.assert_frame_equal(model.results_, expected.results_)


def test_conversion_does_not_modify_pandas_input():
    X = pd.DataFrame({"dose": DOSES}, dtype="float64[pyarrow]")
    assert convert_to_pandas(X)["dose"].dtype == np.float64
    assert X["dose"].dtype == "float64[pyarrow]"


@pytest.mark.filterwarnings("error")
def test_dask_frame_matches_pandas_without_warning():
    frame = pd.DataFrame({"dose": DOSES, "grade": GRADES, "y": Y})
    lazy = dd.from_pandas(frame, npartitions=3)
    actual = fit_predict(lazy[["dose", "grade"]], lazy["y"])
    assert_allclose(actual, fit_predict(frame[["dose", "grade"]]))


def test_dask_index_is_time_unless_it_restarts_per_partition():
    series = pd.Series(Y, pd.date_range("2021", periods=N_ROWS + 9).delete(range(20, 29)), name="y")
    lazy, model = dd.from_pandas(series, npartitions=3), TrendFilterMean(30)
    assert_allclose(model.fit(lazy).trend_, model.fit(series).trend_)
    assert_allclose(model.fit(lazy.reset_index(drop=True)).trend_, model.fit(Y).trend_)


@pytest.mark.parametrize("library", ["polars", "arrow"])
@pytest.mark.parametrize("columns", [["dose", "grade"], ["dose", "rank"]])
def test_pandas_output_keeps_column_dtypes(library, columns):
    data = {"dose": DOSES / 2, "grade": GRADES, "rank": (GRADES == "high").astype(int)}
    X = CONVERTERS[library](pl.DataFrame(data).select(columns))
    actual = NestedVarianceAnalyzer().set_output(transform="pandas").fit_transform(X, Y)
    pd.testing.assert_frame_equal(actual, pd.DataFrame(data)[columns])


def test_output_container_survives_clone_and_overrides_global_config():
    data = {"dose": DOSES / 2, "grade": GRADES}
    X, expected = pl.DataFrame(data), pd.DataFrame(data)
    analyzer = clone(NestedVarianceAnalyzer().set_output(transform="pandas").set_output())
    pd.testing.assert_frame_equal(analyzer.fit_transform(X, Y), expected)
    with config_context(transform_output="pandas"):
        pd.testing.assert_frame_equal(NestedVarianceAnalyzer().fit_transform(X, Y), expected)
        assert analyzer.set_output(transform="default").transform(X).equals(X)


@pytest.mark.parametrize("dtype", [pl.Float16, pl.Int128, pl.UInt128])
@pytest.mark.parametrize("terms", [None, ["dose"]])
def test_transform_accepts_float16_and_128_bit_integers(dtype, terms):
    X = pl.DataFrame({"dose": DOSES}).cast(dtype)
    assert_array_equal(NestedVarianceAnalyzer(terms=terms).fit_transform(X, Y), DOSES[:, None])
