"""Queries over match records: slices, intervals, comparisons, errors and operating points."""
