"""Walks from one protocol's AP to another's."""

import polars as pl

from polars_deteval.engines import matcher_for
from polars_deteval.engines.base import Matcher
from polars_deteval.errors import InputError
from polars_deteval.geometry import geometry_of
from polars_deteval.geometry.keypoints import COCO_SIGMAS
from polars_deteval.matching.marks import apply_protocol, as_given
from polars_deteval.metrics.base import WHOLE
from polars_deteval.protocols import Protocol, ProtocolOptions, metrics_of, resolve, rules_of, varied
from polars_deteval.protocols.differences import steps_between
from polars_deteval.tasks.detection.metric import CurveMetric

_SCHEMA = pl.Schema({"rule": pl.String(), "change": pl.String(), "AP": pl.Float64(), "protocol": pl.String()})


def other_protocol(own: Protocol, other: str | Protocol) -> Protocol:
    """The protocol to walk to, on the run's geometry. One that the walk can't reach is refused."""
    options: ProtocolOptions = {"geometry": own.geometry}
    if isinstance(other, str) and "sigmas" in varied(own):
        options["sigmas"] = own.sigmas
    if isinstance(other, str) and "similarity" in varied(own):
        options["similarity"] = own.similarity
    for protocol in (own, resolve(other)):
        if rules_of(protocol).scorer:
            raise InputError(
                f"reconcile can't take the rules of {protocol.name} one at a time",
                "evaluate under each protocol",
            )
        if metrics_of(protocol)[0].kind != "precision":
            raise InputError(
                f"reconcile explains AP, which {protocol.name} doesn't have", "use two protocols of AP"
            )
    end = resolve(other, **options)
    fits_any_count = rules_of(end).equal_sigmas
    if own.sigmas and not end.sigmas and not fits_any_count and len(own.sigmas) != len(COCO_SIGMAS):
        return resolve(end, sigmas=own.sigmas)  # The default ones don't fit these points.
    return end


def reconcile(matcher: Matcher, own_ap: float | None, other: str | Protocol) -> pl.DataFrame:
    """A row for the run, then one for each rule that differs, with the AP once it has changed too."""
    own = matcher.protocol
    given, geometry = as_given(matcher.tables, own), geometry_of(own)
    start = own
    if "sigmas" in varied(own) and geometry.fit(resolve(own, sigmas=None), given).sigmas == own.sigmas:
        start = resolve(own, sigmas=None)  # Its rules chose them for these tables, so they don't carry over.
    end = geometry.fit(other_protocol(start, other), given)
    reads_classes = "categories" in rules_of(end).needs or "hierarchy" in rules_of(end).companions
    if own.class_agnostic and reads_classes:
        raise InputError(
            f"{end.name} reads the classes' fields, which a class-agnostic run drops",
            "start from one with classes",
        )
    has_sizes = "width" in given.images.columns and not given.images["width"].has_nulls()
    if rules_of(own).takes_fractions and rules_of(end).inclusive_pixels and not has_sizes:
        raise InputError(
            f"{end.name} counts pixels, and this run's images have no sizes", "give them with `images=`"
        )
    # Shapes are overlapped afresh, since that is among the rules. Given pairs are all there is.
    known = {} if geometry.columns else {"pairs": matcher.pairs().lazy()}

    def ap(protocol: Protocol) -> float | None:
        metric = CurveMetric(matcher_for("polars", apply_protocol(given, protocol), protocol, known))
        scores = metric.only(metric.names[:1]).reduce(WHOLE)
        return scores[metric.names[0]].item() if scores.height else None

    steps = list(steps_between(own, end))
    final = ap(end) if steps else own_ap  # first, so that a protocol that doesn't fit fails at once
    rows: list[tuple[str, str, float | None, str | None]] = [("start", "this run", own_ap, str(own))]
    rows += [(step.rule, step.change, ap(step.protocol), None) for step in steps[:-1]]
    rows += [(step.rule, step.change, final, str(end)) for step in steps[-1:]]
    walk = pl.DataFrame(rows, schema=_SCHEMA, orient="row")
    return walk.select("rule", "change", "AP", pl.col("AP").diff().alias("difference"), "protocol")
