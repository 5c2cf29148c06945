"""DOTA: aerial images. Its task 1 has rotated boxes, and its task 2 upright ones."""

from dataclasses import replace

from polars_deteval.protocols.benchmarks.voc import VOC07

DOTA = replace(
    VOC07,
    reference="the DOTA development kit",
    description=(
        "In order of score, each detection looks only at the object that it overlaps most, {thresholds}, "
        "which the overlap must exceed. Difficult objects are ignored."
    ),
    geometry="rotated",
    strictly_above=True,
    recognise=lambda tables: tables._provenance.formats.get("truth") == "dota",
)
