"""Reads the truth and the detections, each on its own, and decides their protocol."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

from polars_deteval.columns import meaning
from polars_deteval.errors import InputError, require_choice
from polars_deteval.formats.classes.label_map import read_label_map
from polars_deteval.formats.joining.objects import shape_side
from polars_deteval.formats.joining.shapes import require_geometry
from polars_deteval.formats.reading import (
    BOX_FORMATS,
    Reading,
    ReadOptions,
    Side,
    Source,
)
from polars_deteval.formats.recognition import Offer, choose_protocol
from polars_deteval.formats.registry import read_side
from polars_deteval.formats.shared import unshared
from polars_deteval.formats.unread import naming_unread_formats
from polars_deteval.protocols import PROTOCOLS, Protocol, resolve, rules_of
from polars_deteval.protocols.protocol import is_default, was_recognised
from polars_deteval.protocols.registry import benchmark_of
from polars_deteval.support.cache import Cache
from polars_deteval.tables import Tables

ReadSide = Callable[[Any, Reading, str | None], Side]


class _Read(NamedTuple):
    """A source, and what its format gave."""

    source: Source
    side: Side
    reading: Reading
    offer: Offer
    read: ReadSide


class Sources:
    """The sources of one call of `read`: its checked options, and the readings that it has made."""

    def __init__(self, protocol: str | Protocol | None, options: ReadOptions) -> None:
        for option in options:
            require_choice("option", option, ReadOptions.__annotations__)
        for option in ("box_format", "truth_box_format"):
            if (value := options.get(option)) is not None:
                require_choice(option, value, BOX_FORMATS)
        offset = options.get("label_offset")
        if offset is not None and not (isinstance(offset, Integral) and abs(offset) < 2**31):
            raise InputError(f"label_offset is {offset!r}", "give a whole number, such as 1 or -1")
        self.options = options
        self.asked = self.protocol = resolve(protocol)
        """`protocol` becomes the decided one once the sides are read."""
        self._truth_hints: Callable[[], dict[str, Any]] = dict
        self.benchmark: str | None = None
        """The protocol that the truth, or a further file of one benchmark, is recognised to be for."""
        for name, rules in PROTOCOLS.items():
            for option in set(rules.companions) - set(rules_of(self.protocol).companions):
                if options.get(option) is None:
                    continue
                if not (is_default(self.protocol) and rules.recognise):
                    raise InputError(f"`{option}=` belongs to {name}", f"add `protocol={name!r}`")
                self.benchmark = name
        self.renames = _renames(options.get("columns") or {})
        self.readings: list[Reading] = []

    def reading(self, role: str, source: object) -> Reading:
        split = self.options.get("split") if role == "truth" else None
        reading = Reading.of(role, source, renames=self.renames, split=split, protocol=self.protocol)
        self.readings.insert(0 if role == "truth" else len(self.readings), reading)
        return reading

    def _read(self, role: str, source: Source, protocol: Protocol, read: ReadSide = read_side) -> _Read:
        """One side as its format gives it, with the shapes that `protocol` scores."""
        for earlier in [reading for reading in self.readings if reading.role == role]:
            self.readings.remove(earlier)
        reading = self.reading(role, source)
        reading.protocol, reading.box_format = protocol, self.options.get(reading.option("box_format"))  # type: ignore[assignment]
        if role == "detections":
            reading.truth_hints = self._truth_hints
        with naming_unread_formats(unshared(source), reading):
            side = read(source, reading, self.options.get(reading.option("format")))  # type: ignore[arg-type]
        reading.truth_hints = dict
        return _Read(source, side, reading, Offer.of(side, reading), read)

    def _decide(self, *sides: _Read) -> list[tuple[Side, Reading]]:
        """Decide the protocol, and give each side under it."""
        first = sides[0]
        if first.reading.role == "truth" and self.benchmark is None:
            earlier = first.source._provenance.protocol if isinstance(first.source, Tables) else None
            tables = first.side.objects, first.side.images, first.side.categories
            if earlier is not None and was_recognised(earlier):
                self.benchmark = earlier.name
            else:
                self.benchmark = benchmark_of(first.reading.format, *tables)
        self.protocol = choose_protocol(self.asked, self.benchmark, [one.offer for one in sides])
        decided = []
        for one in sides:
            if self.protocol.geometry in set(one.offer.unparsed) - set(one.offer.parsed):
                one = self._read(one.reading.role, one.source, self.protocol, one.read)
            one.reading.protocol = self.protocol
            require_geometry(one.side, one.reading)
            decided.append((one.side, one.reading))
        return decided

    def side(self, role: str, source: Source) -> tuple[Side, Reading]:
        """The truth or the detections on their own, shaped but not yet joined."""
        [(side, reading)] = self._decide(self._read(role, source, self.asked))
        return shaped(source, side, reading), reading

    def sides(
        self, truth: Source, detections: Source, read_detections: ReadSide = read_side
    ) -> list[tuple[Side, Reading]]:
        """Both sides under the decided protocol. The truth is shaped, and the detections are not yet.

        The detections come first, unless their format needs the truth's hints, since they say which of the
        truth's shapes are worth parsing.
        """
        wanted, cache = self.asked, Cache()

        def attempt() -> _Read | InputError:
            try:
                return self._read("truth", truth, wanted)
            except InputError as error:
                return error

        def read_truth() -> _Read:
            """Once only, even if it fails: it may be large, or a pipe."""
            if isinstance(outcome := cache.get("truth", attempt), InputError):
                raise outcome
            return outcome

        self._truth_hints = lambda: read_truth().reading.hints
        try:
            found = self._read("detections", detections, self.asked, read_detections)
        except InputError:
            shaped(truth, *self._decide(read_truth())[0])  # A fault in the truth is named first.
            raise
        if not found.offer.has_boxes:
            wanted = choose_protocol(self.asked, self.benchmark, [found.offer])
        (side, reading), found_side = self._decide(read_truth(), found)
        self._truth_hints = dict
        found_side[1].hints |= reading.data_config
        return [(shaped(truth, side, reading), reading), found_side]

    def label_map(self) -> dict[int, str] | None:
        names = self.options.get("label_map")
        return None if names is None else read_label_map(names, self.reading("label_map", names))

    def refuse_unused_renames(self) -> None:
        used = {name for reading in self.readings for name in reading.renamed}
        if unused := [name for name in self.renames if name not in used]:
            cause = f"no input has a column {unused[0]!r} to rename"
            raise InputError(cause, "check `columns={'YOURS': 'OURS'}`")


def shaped(source: Source, side: Side, reading: Reading) -> Side:
    with naming_unread_formats(unshared(source), reading):
        return shape_side(side, reading)


def _renames(columns: Mapping[str, str]) -> dict[str, str]:
    """The user's name first. A pair in which only the first name is one of ours was written the other way."""
    if not isinstance(columns, Mapping) or not all(isinstance(n, str) for n in (*columns, *columns.values())):
        raise InputError(f"columns is {columns!r}", 'give a mapping such as {"certainty": "score"}')
    ours = {"image_id", "label", "score", "category_id", "bbox", "x", "y", "w", "h"}
    return dict(
        (new, old) if old in ours and not meaning(new) else (old, new) for old, new in columns.items()
    )
