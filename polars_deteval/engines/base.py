"""What every engine offers: tables in, assignments and metrics out."""

from __future__ import annotations

from abc import ABC, abstractmethod

import polars as pl

from polars_deteval.protocols import Protocol
from polars_deteval.tables import Tables


class Matcher(ABC):
    """The matching of one set of tables under one protocol. Work is done on first use, and kept.

    The tables have passed validation and `core.settings.apply_protocol`.
    """

    def __init__(self, tables: Tables, protocol: Protocol) -> None:
        self.tables = tables
        self.protocol = protocol

    @abstractmethod
    def ranking(self) -> pl.DataFrame:
        """`tables.RANKING`, in the order of `detections`."""

    @abstractmethod
    def assignments(self) -> pl.DataFrame:
        """`tables.ASSIGNMENTS`: for all sizes, at the full cap."""

    @abstractmethod
    def metrics(self, *, per_class: bool, image_slices: pl.DataFrame | None = None) -> pl.DataFrame:
        """A row per curve that has a counted object, in any order.

        The columns are `slice` (if slices are given), `label` (if `per_class`, else the classes are
        pooled into one curve), `annotations` (counted objects) and each metric, null where undefined.
        `image_slices` has a row per `image_id` and integer `slice`; an image may be in several or none.
        """

    @abstractmethod
    def within(self, objects: pl.Series, detections: pl.Series | None = None) -> Matcher:
        """The matching of an object slice, given a Boolean for each row of the two tables.

        Objects outside it are ignored, and so are unmatched detections outside it.
        """
