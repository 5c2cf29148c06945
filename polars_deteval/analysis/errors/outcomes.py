"""The former home of `default_threshold`."""

from polars_deteval.protocols import default_threshold as default_threshold
