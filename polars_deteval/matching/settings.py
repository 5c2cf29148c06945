"""The former name of `marks`."""

from polars_deteval.matching.marks import *  # noqa: F403
