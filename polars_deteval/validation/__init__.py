"""Runs the suites in `expectations/`, compiled to Polars or through Great Expectations."""

from polars_deteval.validation.api import Options, split_options, validate
from polars_deteval.validation.detection import validated
from polars_deteval.validation.running.runner import Validation, require_passed, run_suites, scorable

__all__ = [
    "Options",
    "Validation",
    "require_passed",
    "run_suites",
    "scorable",
    "split_options",
    "validate",
    "validated",
]
