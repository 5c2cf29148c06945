"""LUNA16: lung nodules in CT scans."""

from collections.abc import Iterator

from polars_deteval.messages import Message
from polars_deteval.protocols.rules import MetricSpec, Rules
from polars_deteval.tables import Tables


def _quirks(tables: Tables) -> Iterator[Message]:
    was_given = any(one.role == "excluded_findings" for one in tables._provenance.inputs)
    if not (was_given or tables.annotations["ignore"].any()):
        cause = (
            "without the excluded findings, candidates on them are false positives, which makes CPM too low"
        )
        yield Message(cause, "if the scans have such findings, pass `excluded_findings=`")


LUNA16 = Rules(
    reference="the LUNA16 evaluation script",
    description=(
        "A detection hits a nodule if it lies within the nodule's radius. The best-scored hit is the true "
        "positive; further hits, and detections on excluded findings, are ignored."
    ),
    geometry="point",
    geometries=("point", "pairs"),
    iou_thresholds=(),
    max_detections=100,
    cap_per="image",
    cap_drops_ties=True,
    interpolation="all-points",
    matching="every-hit",
    metrics=(MetricSpec("CPM", "froc", fp_rates=(0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)),),
    companions=("excluded_findings",),
    quirks=_quirks,
    only_label="nodule",
    image_noun="scan",
)
