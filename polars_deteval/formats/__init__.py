"""A module per format, each ending in the tables of `polars_deteval.tables`.

A format's module turns a source into a `Side`, keeping the source's own column names. `sources` reads the two
sides and gives them the contract's names and types, and `assemble` joins their images and classes.
"""

from polars_deteval.formats.assemble import read
from polars_deteval.formats.reading import ReadOptions, Source

__all__ = ["ReadOptions", "Source", "read"]
