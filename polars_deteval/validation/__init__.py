"""Runs the suites in `expectations/`, compiled to Polars or through Great Expectations."""

from polars_deteval.validation.running.runner import Validation, require_passed, run_suites, scorable

__all__ = ["Validation", "require_passed", "run_suites", "scorable"]
