"""Which images of a segmentation run are worst, and what is confused there."""

import polars as pl

from polars_deteval.analysis.scoring.scorer import Scorer


def worst_images(scorer: Scorer, pixels: pl.LazyFrame, count: int) -> pl.DataFrame:
    """The images with a wrong pixel whose own `mIoU` is lowest, with their `PA` and their largest mistake.

    That mistake is `truth`, `predicted` (both by name; null for no class) and `pixels`.
    """
    numbered = scorer.images.select("image_id").with_row_index("slice")
    values, labels = scorer.categories.select("category_id", "label")
    mistakes = (
        pixels.filter(pl.col("truth").ne_missing(pl.col("predicted")))
        .sort("pixels", "truth", "predicted", descending=[True, False, False])
        .unique("image_id", keep="first")
        .with_columns(pl.col("truth", "predicted").replace_strict(values, labels, return_dtype=pl.String))
        .collect()
    )
    return (
        scorer.scores(per_class=False, image_slices=numbered)
        .join(numbered, on="slice")
        .join(mistakes, on="image_id")
        .sort("mIoU", "slice", nulls_last=True)
        .head(count)
        .select("image_id", "mIoU", "PA", "truth", "predicted", "pixels")
    )
