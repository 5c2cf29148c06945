import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from polars_deteval import heads
from polars_deteval.errors import InputError

LAYER = st.fixed_dictionaries(
    {
        "kernel": st.integers(1, 5),
        "stride": st.integers(1, 3),
        "padding": st.integers(0, 3),
        "dilation": st.integers(1, 3),
    }
)


def test_worked_geometry():
    stack = heads.geometry([{"kernel": 3, "stride": s, "padding": 1} for s in (2, 2, 1)], 9)
    assert isinstance(stack, pl.LazyFrame)
    assert stack.select("output_size", "receptive_field", "jump", "first_center").collect().rows() == [
        (5, 3, 2, 0.5),
        (3, 7, 4, 0.5),
        (3, 15, 4, 0.5),
    ]


def test_defaults_fill_missing_columns_and_cells_and_other_columns_stay():
    layers = pl.LazyFrame({"name": ["conv", "pool"], "kernel": [3, 2], "stride": [None, 2]})
    rows = heads.geometry(layers, 10).select("name", "stride", "padding", "dilation", "output_size")
    assert rows.collect().rows() == [("conv", 1, 0, 1, 8), ("pool", 2, 0, 1, 4)]


@given(st.lists(LAYER, min_size=1, max_size=6), st.integers(1, 200))
def test_geometry_agrees_with_sliding_each_layer(layers, input_size):
    size, jump, first, last, expected = input_size, 1, 0, 0, []
    for layer in layers:
        span = (layer["kernel"] - 1) * layer["dilation"]
        starts = range(-layer["padding"], size + layer["padding"] - span, layer["stride"])
        if not starts:
            with pytest.raises(InputError, match=f"layer {len(expected) + 1} does not fit"):
                heads.geometry(layers, input_size)
            return
        first, last = first + starts[0] * jump, last + (starts[0] + span) * jump
        size, jump = len(starts), jump * layer["stride"]
        expected.append((size, last - first + 1, jump, (first + last + 1) / 2))
    stack = heads.geometry(layers, input_size)
    assert stack.select("output_size", "receptive_field", "jump", "first_center").collect().rows() == expected


@pytest.mark.parametrize(
    ("layers", "input_size", "message"),
    [
        ({"size": [3]}, 9, "no column 'kernel'"),
        ({"kernel": [3, None]}, 9, "layer 2 has kernel None"),
        ({"kernel": [2.5]}, 9, "kernel 2.5"),
        ({"kernel": [(3, 3)]}, 9, "one whole number"),
        ({"kernel": [3], "stride": [0]}, 9, "stride 0"),
        ({"kernel": [3], "padding": ["same"]}, 9, "padding 'same'"),
        ({"kernel": [3]}, (9, 9), "one axis"),
        ({"kernel": [3, 9]}, 9, "spans 9, but its input is 7"),
    ],
)
def test_bad_layers_are_named(layers, input_size, message):
    with pytest.raises(InputError, match=message):
        heads.geometry(layers, input_size)


@pytest.mark.parametrize("weights", [[[1, 2], [3, 4]], [1, 2, 3, 4]])
def test_worked_dense_layer(weights):
    windows = sliding_window_view(np.arange(1, 10).reshape(3, 3), (2, 2))
    slid = (windows * heads.dense_to_conv(weights, (2, 2))).sum(axis=(2, 3)) + 1
    assert slid.tolist() == [[38, 48], [68, 78]]


def test_the_kernel_applies_the_dense_layer_at_every_position():
    rng = np.random.default_rng(0)
    weights, features = rng.integers(-9, 9, (5, 24)), rng.integers(-9, 9, (4, 6, 7))
    windows = sliding_window_view(features, (2, 3), axis=(1, 2))
    slid = np.einsum("crkhw,ochw->ork", windows, heads.dense_to_conv(weights, (4, 2, 3)))
    for row, column in np.ndindex(5, 5):
        block = features[:, row : row + 2, column : column + 3]
        assert slid[:, row, column].tolist() == (weights @ block.ravel()).tolist()


def test_transposed_weights_are_refused():
    with pytest.raises(InputError, match=r"4 x 2 x 3 = 24 inputs.*transposed"):
        heads.dense_to_conv(np.zeros((24, 5)), (4, 2, 3))


def test_importing_loads_no_numpy():
    code = "import sys, polars_deteval.heads; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
