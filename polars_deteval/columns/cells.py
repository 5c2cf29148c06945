"""Gives a column its type. A value that isn't of that type becomes null."""

import re
from collections.abc import Callable
from contextlib import suppress

import polars as pl

FLAGS = {
    **dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "false", "f", "no", "n"), False),
}
_DATE, _TIME = "[0-9]{4}-[0-9]{2}-[0-9]{2}", r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6})?)?"
_OFFSET = "(Z|[-+][0-9]{2}(:?[0-9]{2})?)"
_UUID_PARTS = "^(.{8})(.{4})(.{4})(.{4})"
_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]{0,17})(\.0+)?$"


def _is_text(values: pl.Series) -> bool:
    return values.dtype in (pl.String, pl.Categorical, pl.Enum)


def as_number(values: pl.Series) -> pl.Series:
    if values.dtype.is_numeric():
        return values.cast(pl.Float64)
    if _is_text(values):
        return values.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)
    return pl.Series(dtype=pl.Float64).clear(len(values))


def as_whole(values: pl.Series) -> pl.Series:
    if values.dtype.is_integer():
        return values.cast(pl.Int64, strict=False)
    if _is_text(values):
        digits = values.cast(pl.String).str.strip_chars().str.replace(r"\.0*$", "")
        return digits.cast(pl.Int64, strict=False)
    number = pl.lit(as_number(values))
    # Past 2^53 a float no longer tells neighbouring ids apart.
    exact = (number == number.floor()) & (number.abs() <= 2.0**53)
    return pl.select(pl.when(exact).then(number).cast(pl.Int64, strict=False)).to_series()


def as_flag(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Boolean:
        return values
    if values.dtype.is_integer() and values.is_between(0, 1).all():
        return values.cast(pl.Boolean)
    words = as_text(values).str.strip_chars().str.to_lowercase()
    return words.replace_strict(FLAGS, default=None, return_dtype=pl.Boolean)


def as_text(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Binary:
        return _bytes_as_text(values)
    if values.dtype.is_nested() or values.dtype == pl.Object:
        return pl.Series(dtype=pl.String).clear(len(values))
    return values.cast(pl.String)


def _bytes_as_text(values: pl.Series) -> pl.Series:
    """Parquet gives a UUID as 16 bytes, and TFRecords give names as UTF-8."""
    with suppress(pl.exceptions.PolarsError):
        return values.cast(pl.String)
    return values.bin.encode("hex").str.extract("^(.{32})$").str.replace(_UUID_PARTS, "$1-$2-$3-$4-")


def as_name(values: pl.Series) -> pl.Series:
    """Text with composed accents and plain spaces, which look like the others. An empty name is none."""
    names = as_text(values)
    lengths = names.str.len_bytes()
    if lengths.min() != 0 and lengths.equals(names.str.len_chars()):  # ASCII alone
        return names
    seen = names.unique().drop_nulls()
    composed = seen.str.normalize("NFC").str.replace_all("[\u00a0\u202f]", " ").replace("", None)
    return names if composed.equals(seen) else names.replace(seen, composed)


def as_id(values: pl.Series) -> pl.Series:
    """Int64 for numbers, and String for text and for integers that Int64 can't hold."""
    if _is_text(values) or values.dtype == pl.Binary:
        return as_text(values)
    whole = as_whole(values)
    too_large = values.dtype.is_integer() and whole.null_count() > values.null_count()
    return values.cast(pl.String) if too_large else whole


def as_moments(values: pl.Series) -> pl.Series:
    """Text as dates, times or both, if all of it is one of those in ISO 8601. Offsets give times in UTC."""
    present, moments = values.drop_nulls(), values

    def all_are(pattern: str) -> bool:
        return bool(
            len(present) and re.fullmatch(pattern, present[0]) and present.str.contains(f"^{pattern}$").all()
        )

    with suppress(pl.exceptions.PolarsError):  # such as for the 30th of February
        if all_are(_DATE):
            moments = values.str.to_date("%F")
        elif all_are(_TIME):
            moments = values.str.replace("^(..:..)$", "${1}:00").str.to_time("%T%.f")
        elif all_are(f"{_DATE}([T ]{_TIME})?") or all_are(f"{_DATE}[T ]{_TIME}{_OFFSET}"):
            moments = values.str.to_datetime(time_unit="us").dt.replace_time_zone(None)
    return moments


def spells_integers(values: pl.Series) -> bool:
    """Whether text holds integers and nothing that their values would lose, such as a leading zero."""
    present = values.drop_nulls()
    return len(present) > 0 and all(
        part.str.contains(_PLAIN_INTEGER).all() for part in (present.head(1), present)
    )


EXPECTED: dict[Callable[[pl.Series], pl.Series], str] = {
    as_number: "a number",
    as_whole: "a whole number",
    as_flag: "0, 1, true or false",
    as_text: "text",
    as_name: "text",
    as_id: "a whole number or text",
}
