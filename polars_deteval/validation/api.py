"""Reads and validates in one call."""

from collections.abc import Iterable
from typing import Unpack, cast

from polars_deteval.errors import require_choice
from polars_deteval.geometry import settled
from polars_deteval.protocols import Protocol, ProtocolOptions, resolve
from polars_deteval.readers import ReadOptions, Source, read
from polars_deteval.validation.detection import check
from polars_deteval.validation.running.runner import Validation
from polars_deteval.validation.running.suites import SuitePath


class Options(ReadOptions, ProtocolOptions, total=False):
    """How to read the inputs, and how to vary the protocol."""


def split_options(options: Options) -> tuple[ReadOptions, ProtocolOptions]:
    """The options for `read`, and those for the protocol. An unknown one is refused."""
    for name in options:
        require_choice("option", name, Options.__annotations__)
    reading = {name: value for name, value in options.items() if name in ReadOptions.__annotations__}
    varying = {name: value for name, value in options.items() if name in ProtocolOptions.__annotations__}
    return cast(ReadOptions, reading), cast(ProtocolOptions, varying)


def validate(
    truth: Source,
    detections: Source | None = None,
    *,
    protocol: str | Protocol = "coco",
    allow: Iterable[str] = (),
    suites: Iterable[SuitePath] = (),
    gx: bool = False,
    **options: Unpack[Options],
) -> Validation:
    """Run the expectations that `evaluate` runs first. A finding raises nothing here.

    `allow` makes critical rules warnings, `suites` adds Great Expectations suites of your own, and `gx` has
    Great Expectations run them all. The other options are those of `read` and of `Protocol.named`.
    """
    reading, varying = split_options(options)
    settings = resolve(protocol, **varying)
    tables = read(truth, detections, protocol=settings, **reading)
    return check(tables, settled(settings, tables), allow=allow, suites=suites, gx=gx)
