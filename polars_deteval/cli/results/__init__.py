"""What the commands that score do with a result: slice it, print it, judge it and save it."""

from polars_deteval.cli.results.cutoffs import cutoff_options
from polars_deteval.cli.results.presenting import present
from polars_deteval.cli.results.request import Request, result_options, take_request
from polars_deteval.cli.results.sections import Section

__all__ = ["Request", "Section", "cutoff_options", "present", "result_options", "take_request"]
