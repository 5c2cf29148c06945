import numpy as np
import pytest

from polars_deteval.geometry.kernels.pairing import Bounds, touching


@pytest.mark.parametrize("in_a_cell", [1, 3, 60])
def test_bounds_touch_as_by_the_definition_in_sparse_and_crowded_cells(in_a_cell):
    rng = np.random.default_rng(in_a_cell)
    cell = np.repeat(np.arange(40), in_a_cell)
    # Whole numbers make many that only just touch, and some with no extent.
    corners, sizes = rng.integers(-9, 9, (2, 2, len(cell))), rng.integers(0, 9, (2, 2, len(cell)))
    a, b = (
        Bounds(*corner * 1.0, *(corner + size) * 1.0) for corner, size in zip(corners, sizes, strict=True)
    )
    meet = (
        (cell[:, None] == cell)
        & (np.maximum.outer(a.left, b.left) <= np.minimum.outer(a.right, b.right))
        & (np.maximum.outer(a.top, b.top) <= np.minimum.outer(a.bottom, b.bottom))
    )
    found = [pair for i, j in touching(cell, a, cell, b) for pair in np.column_stack([i, j]).tolist()]
    assert meet.any()
    assert sorted(found) == np.argwhere(meet).tolist()
