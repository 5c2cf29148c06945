"""How a tracking run is shown: its worst tracks as timelines, and a switch as the frames before and after."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from polars_deteval.geometry import Geometry, geometry_of, similarity_of
from polars_deteval.tables import KEYS
from polars_deteval.tasks.tracking.metric import MEANINGS
from polars_deteval.tasks.tracking.tables import EVENT_COLUMNS
from polars_deteval.views.blocks import Card, Charts, Row, Section, Table
from polars_deteval.views.charts.kinds import Chart, Timelines
from polars_deteval.views.pictures.shapes import Drawing, Shape
from polars_deteval.views.report import Report, gallery_blocks
from polars_deteval.views.shapes import ShapeView
from polars_deteval.views.text import counted, shown, truncated
from polars_deteval.views.view import CaseList

_OUTCOMES = {"switch": "switch", "fragment": "fragment", "miss": "fn", "false_positive": "fp", "match": "tp"}
"""Each event's outcome, in the order of the cases."""
_TRACK = ["sequence", "label", "track_id"]
_IS_BREAK = pl.col("event").is_in(["switch", "fragment"])
_FRAME_FILES = ("img1/{:06}.jpg", "img1/{:08}.jpg", "{:06}.jpg")
_TIMELINES, _LISTED_TRACKS, _SWITCHES = 10, 20, 12


class TrackingView(ShapeView):
    """A case is a row of `events`, with its `outcome` and the name of its true `track`."""

    title = "Tracking report"
    facets: ClassVar = {"label": "Class", "outcome": "Outcome"}

    @property
    def geometry(self) -> Geometry:
        return geometry_of(self.run.protocol._shapes)

    @property
    def measure(self) -> str:
        return similarity_of(self.run.protocol._shapes).measure

    @property
    def object_noun(self) -> str:
        return f"true {self.geometry.noun}"

    @property
    def meanings(self) -> Mapping[str, str]:
        return MEANINGS

    @property
    def headings(self) -> dict[str, str]:
        own = {"tp": "matches", "switch": "switches", "fragment": "fragments"}
        return super().headings | own

    def _track_name(self) -> pl.Expr:
        """Null for a false positive."""
        names = _TRACK if self.frame("categories").height > 1 else ["sequence", "track_id"]
        return pl.concat_str(names, separator=" ").alias("track")

    def _cases(self) -> pl.DataFrame:
        """Within an outcome, the events of the tracks that lost most frames come first."""
        tracks = self.frame("tracks").select(*_TRACK, _lost=pl.col("length") - pl.col("identified"))
        events = self.frame("events").select(EVENT_COLUMNS)
        events = events.join(tracks, on=_TRACK, how="left", maintain_order="left")
        order = pl.col("event").cast(pl.Enum(list(_OUTCOMES))), -pl.col("_lost")
        cases = events.sort(order, maintain_order=True).drop("_lost")
        return cases.with_columns(self._track_name(), outcome=pl.col("event").replace_strict(_OUTCOMES))

    @property
    def cases(self) -> pl.DataFrame:
        return self.run.cache.get("cases", self._cases)

    def describe(self, case: Row) -> list[str]:
        label, track, tracker = shown(case["label"]), case["track_id"], case["tracker_id"]
        if case["event"] == "false_positive":
            return [f"false positive: {label}", f"id {shown(str(tracker))}"]
        title = f"{case['event']}: {label}, track {shown(str(track))}"
        if case["event"] == "miss":
            return [title]
        now = f"id {shown(str(tracker))}, {self.measure} {truncated(case['iou'])}"
        if case["event"] == "match":
            return [title, now]
        gap = counted(case["frame"] - case["previous_frame"], "frame")
        return [title, f"id {shown(str(case['previous_tracker_id']))}, and {gap} later {now}"]

    def found(self) -> tuple[pl.DataFrame, list[str]]:
        keys = ["image_id", *_TRACK]
        objects = self.cases.filter(pl.col("outcome").is_in(["tp", "fn"]))
        found = (pl.col("outcome") == "tp").cast(pl.Int64)
        return objects.select(*keys, "annotation_id", "detection_id", found=found), keys

    def reviews(self) -> dict[str, CaseList]:
        return {}

    # Drawings

    def picture_name(self, image: Row) -> str:
        """A frame with no file name is looked for by its number, as in MOTChallenge and DanceTrack."""
        name = super().picture_name(image)
        if self.pictures is None or image.get("file_name") or "frame" not in image:
            return name
        names = [f"{image['sequence']}/{form.format(image['frame'])}" for form in _FRAME_FILES]
        found = zip(names, self.pictures.find(names), strict=True)
        return next((own for own, path in found if isinstance(path, Path)), name)

    def drawing(self, image: Row, shapes: Sequence[Shape], **options: Any) -> Drawing:
        return super().drawing({**image, "file_name": self.picture_name(image)}, shapes, **options)

    def scene(self, table: str, image_ids: pl.Series) -> pl.DataFrame:
        key = KEYS[table]
        is_shown = pl.col("image_id").is_in(image_ids.implode())
        outcomes = self.cases.filter(is_shown, ~_IS_BREAK).select(key, "outcome", "iou")
        rows = self.frame(table).filter(is_shown).drop("outcome", "iou", strict=False)
        rows = rows.join(outcomes, on=key, how="left", maintain_order="left")
        return rows.with_columns(pl.col("outcome").fill_null("ignored"))

    def _shape(self, role: str, row: Row, faint: bool) -> Shape:
        name = f"{'track' if role == 'truth' else 'id'} {shown(str(row['track_id']))}"
        detail = f"{self.measure} {truncated(row['iou'])}" if row["iou"] else ""
        return Shape(role, self.geometry.outline(row), name, row["outcome"], faint, detail)

    def _before(self, breaks: pl.DataFrame) -> pl.DataFrame:
        """The match before each switch or fragment."""
        wanted = breaks.select(*_TRACK, frame="previous_frame")
        matches = self.frame("events").filter(event="match")
        return wanted.join(matches, on=[*_TRACK, "frame"], how="left", maintain_order="left")

    def draw(self, cases: pl.DataFrame, *, whole: bool = False, href: str | None = None) -> list[Card]:
        cards = super().draw(cases, whole=whole, href=href)
        if (
            "event" not in cases.columns
            or not (breaks := cases.with_row_index("_at").filter(_IS_BREAK)).height
        ):
            return cards
        earlier = super().draw(before := self._before(breaks), whole=whole)
        for case, previous, card in zip(breaks.to_dicts(), before.to_dicts(), earlier, strict=True):
            sides = (previous, card), (case, cards[case["_at"]])
            drawings = [
                replace(drawing, caption=f"frame {event['frame']}: id {shown(str(event['tracker_id']))}")
                for event, own in sides
                for drawing in own.drawings
            ]
            cards[case["_at"]] = replace(card, drawings=drawings)
        return cards

    # Charts and sections

    def _timelines(self, title: str, tracks: pl.DataFrame, amount: pl.Expr, noun: str) -> Timelines:
        """Of the tracks that have the largest `amount`."""
        worst = tracks.with_columns(amount=amount).filter(pl.col("amount") > 0)
        cut = f"; {_TIMELINES} of the {worst.height:,} that have any" if worst.height > _TIMELINES else ""
        worst = worst.sort("amount", descending=True, maintain_order=True).head(_TIMELINES)
        notes = pl.Series([counted(count, noun) for count in worst["amount"]], dtype=pl.String)
        worst = worst.select(*_TRACK, self._track_name(), note=notes)
        frames = self.frame("events").remove(_IS_BREAK).select(*_TRACK, "frame", "tracker_id")
        frames = worst.join(frames, on=_TRACK, maintain_order="left_right")
        frame = pl.col("frame")
        # Where a truth labels only every few frames, a row stands for them all.
        step = frame.diff().min().over("track").fill_null(1)
        stretch = pl.struct("track", "tracker_id", frame - step * pl.int_range(pl.len())).rle_id()
        rows = frames.with_columns(stretch=stretch, step=step).group_by("stretch", maintain_order=True)
        stretches = rows.agg(
            pl.first("track", "note"),
            start=frame.min(),
            last=frame.max(),
            end=frame.max() + pl.first("step"),
            holder=pl.first("tracker_id").cast(pl.String),
        )
        note = "A line runs from a track's first frame to its last. A colour is one id, and grey is a miss."
        return Timelines(title=title, subtitle=self.scope + cut, rows=stretches, note=note)

    def charts(self, cases: pl.DataFrame) -> list[Chart]:
        """The tracks with most switches and most misses among these cases."""
        counts = cases.group_by(_TRACK).agg(
            **{own: (pl.col("outcome") == own).sum() for own in ("switch", "fn")}
        )
        tracks = self.frame("tracks").join(counts, on=_TRACK, maintain_order="left")
        return [
            self._timelines("The tracks with most switches", tracks, pl.col("switch"), "switch"),
            self._timelines("The tracks with most misses", tracks, pl.col("fn"), "miss"),
        ]

    def _worst_tracks(self) -> Section:
        lost = pl.col("length") - pl.col("identified")
        tracks = self.frame("tracks").filter(lost > 0).sort(lost, descending=True, maintain_order=True)
        if tracks.is_empty():
            return Section("Worst tracks", "Every true track has one id from its first frame to its last.")
        rows, title = tracks.drop("status"), "The tracks that cost most in IDF1"
        headings = {"track_id": "track", "trackers": "ids", "identified": "frames right in IDF1"}
        headings |= {"first_frame": "from frame", "last_frame": "to"}
        table = Table(rows, title, headings, verbatim=["track_id"], bar="coverage", limit=_LISTED_TRACKS)
        charts = Charts([chart for chart in self.charts(self.cases) if chart.rows.height])
        return Section("Worst tracks", "Where true tracks change their id or are lost.", [charts, table])

    def _switches(self) -> Section:
        switches = self.cases.filter(event="switch")
        if switches.is_empty():
            return Section("Switches", "No true track changes its id.")
        in_turns = switches.sort(pl.int_range(pl.len()).over("track"), maintain_order=True).head(_SWITCHES)
        lead = (
            f"{in_turns.height} of {counted(switches.height, 'switch')}, from the worst tracks. The last "
            "match with the old id is on the left, and the first with the new one on the right."
        )
        return Section("Switches", lead, gallery_blocks(self.cards(in_turns, self.describe)))

    def sections(self, report: Report) -> list[Section]:
        classes = [report.classes(self.run.summary("label").table.drop("classes"))]
        slices = report.slices(also=["sequence"])
        has_classes = self.frame("categories").height > 1
        return [slices, *(classes if has_classes else []), self._worst_tracks(), self._switches()]
