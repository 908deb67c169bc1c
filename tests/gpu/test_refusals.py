"""What cuDF and CuPy refuse. On hardware this checks the stand-in's claims about them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

pytestmark = pytest.mark.gpu


def column(cudf, values, dtype):
    return cudf.from_pandas(pd.Series(values, dtype=dtype))


@pytest.mark.parametrize("convert", [np.asarray, np.array, pd.Index], ids=lambda f: f.__name__)
def test_an_array_does_not_reach_the_host_unasked(gpu, convert):
    with pytest.raises(TypeError, match="Implicit conversion"):
        convert(gpu.arrays.arange(3))


@pytest.mark.parametrize("convert", [np.asarray, pa.array, list], ids=lambda f: f.__name__)
def test_a_column_does_not_reach_the_host_unasked(cudf, convert):
    with pytest.raises(TypeError, match=r"Implicit conversion|not iterable"):
        convert(column(cudf, [1, 2], "int64"))


@pytest.mark.parametrize(
    "mix",
    [
        lambda xp, device, host: device + host,
        lambda xp, device, host: host * device,
        lambda xp, device, host: device.__ixor__(host),
        lambda xp, device, host: xp.where(device > 0, device, host),
    ],
    ids=["left", "right", "in place", "where"],
)
def test_host_arrays_do_not_mix_with_the_devices(gpu, mix):
    with pytest.raises(TypeError):
        mix(gpu.arrays, gpu.arrays.arange(3), np.arange(3))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [(["a"], "str"), ([True, None], "boolean"), ([0, None], "M8[s]"), ([1, None], "Int64")],
)
def test_text_and_nulls_have_no_array(cudf, values, dtype):
    with pytest.raises((TypeError, ValueError), match=r"cupy|nulls|missing values"):
        column(cudf, values, dtype).values  # noqa: B018


@pytest.mark.parametrize("kind", [pa.decimal128(5, 2), pa.list_(pa.int64())], ids=str)
def test_dask_cudf_makes_no_meta_of_an_arrow_decimal_or_list(cudf, kind):
    from dask.dataframe.dispatch import meta_nonempty

    with pytest.raises(TypeError, match="Don't know how to handle"):
        meta_nonempty(column(cudf, [], pd.ArrowDtype(kind)))


def test_a_sum_stays_on_the_device(gpu):
    assert isinstance(gpu.arrays.arange(3).sum(), gpu.arrays.ndarray)
