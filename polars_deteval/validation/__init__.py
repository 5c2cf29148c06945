"""Runs the suites in `expectations/`, compiled to Polars or through Great Expectations."""

from polars_deteval.validation.admission import admit
from polars_deteval.validation.runner import Validation, require_passed, run_suites, scorable

__all__ = [
    "Validation",
    "admit",
    "require_passed",
    "run_suites",
    "scorable",
]
