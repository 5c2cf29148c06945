"""PASCAL VOC: the 2007 challenge, and those from 2010 on."""

from dataclasses import replace

from polars_deteval.protocols.rules import Rules

VOC07 = Rules(
    reference="the VOC development kit",
    description=(
        "In order of score, each detection looks only at the object that it overlaps most, {thresholds}. "
        "Corners are inclusive pixels."
    ),
    iou_thresholds=(0.5,),
    max_detections=None,
    interpolation="11-point",
    matching="best-only",
    reuse_ignored=True,
    inclusive_pixels=True,
)

VOC12 = replace(VOC07, interpolation="all-points")
