"""CSV and TSV as programs and spreadsheets save them."""

import csv
import io

import polars as pl

from polars_deteval.columns import free_name, meaning, simplify
from polars_deteval.columns.cells import FLAGS, as_flag, as_moments, as_whole, spells_integers
from polars_deteval.columns.reader import MAX_COLUMNS
from polars_deteval.formats.reading import Reading
from polars_deteval.geometry.base import Named
from polars_deteval.support.progress import track

SEPARATORS = ",;\t|"
HEADER_WITHIN = 30
_IDS = ("image_id", "image", "id", "annotation_id", "detection_id", "category_id")
_NAMES = ("file_name", "label")
_ABSENT = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None"]

_SPACES = " \u00a0\u202f\u2009"

_NUMBER = r"^[-+]?[0-9.,]*[0-9][.,]?([eE][-+]?[0-9]+)?$"
DECIMAL_COMMA = r"^[-+]?([0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+([eE][-+]?[0-9]+)?$"
COMMA_GROUPS = r"^[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?$"
_POINT_GROUPS = r"^[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]+)?$"
_TAGS = r"^\[('[^'\\]*',? ?)*\]$"
"""A list of words, as pandas writes it."""
_IP_ADDRESS = r"^[0-9]{1,3}(\.[0-9]{1,3}){3}$"


def _find_header(lines: list[str], reading: Reading) -> tuple[int, str, list[str]]:
    """The line and separator that give the most known column names: titles may stand above it.

    A line no wider than one with known names above it is data, though it may hold `left` or `top`.
    """

    def split(line: str, separator: str) -> tuple[int, int, str, list[str]]:
        names = [name.strip() for name in next(csv.reader([line[:100_000]], delimiter=separator), [])]
        known = len({meaning(name, reading) for name in names} - {None})
        width = max((place for place, name in enumerate(names, 1) if name), default=0)
        return known, width, separator, names

    most_known, its_width, found = -1, 0, (0, ",", [""])
    for number, line in enumerate(lines):
        known, width, separator, names = max((split(line, s) for s in SEPARATORS), key=lambda way: way[:2])
        if width and known > most_known and (most_known < 1 or width > its_width):
            most_known, its_width, found = known, width, (number, separator, names)
    return found


def _with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_headless(text: str, header: list[str], separator: str, reading: Reading) -> pl.DataFrame:
    """A table of a format whose columns have these names, and no line that says so."""
    return _table(_with_plain_line_ends(text), separator, header, 0, reading)


def read_delimited(text: str, reading: Reading) -> pl.DataFrame:
    text = _with_plain_line_ends(text)
    if not text.strip():
        raise reading.error("is empty", "a table with no rows still needs its header")
    lines = text.split("\n", HEADER_WITHIN)
    start, separator, header = _find_header(lines[:HEADER_WITHIN], reading)
    if (named := sum(map(bool, header))) > MAX_COLUMNS:
        raise reading.error(f"has {named:,} columns, over the limit of {MAX_COLUMNS:,}", "drop some")
    rows_above = [
        f"line {number} stands above the header, and is as wide"
        for number, line in enumerate(lines[:start], 1)
        if named > 2 and sum(map(bool, line.split(separator))) >= named
    ]
    reading.note("skipped_annotation", rows_above)
    return _table("\n".join(lines[start + 1 :]), separator, header, start + 1, reading)


def _table(body: str, separator: str, header: list[str], above: int, reading: Reading) -> pl.DataFrame:
    """`above` is the number of lines before `body`."""
    cells = _cells(body, separator, len(header), above, reading)
    # Joined exports repeat the header.
    repeats = pl.all_horizontal(pl.nth(i).eq_missing(name or None) for i, name in enumerate(header))
    cells = cells.filter(~pl.all_horizontal(pl.all().is_null()) & ~repeats)
    columns: Named = {}
    for name, values in zip(header, cells, strict=True):
        if name in columns and meaning(name, reading):
            raise reading.error(f"has two columns named {name!r}", "remove or rename one")
        if name or values.null_count() < len(values):
            columns[name if name and name not in columns else free_name(name, columns)] = values
    if any(space in body for space in _SPACES) and _has(body, f"[{_SPACES}][0-9]{{3}}"):
        columns = {name: _without_spaces(values, meaning(name, reading)) for name, values in columns.items()}
    columns = _with_decimal_points(columns, separator, reading)
    tracked = track(columns.items(), f"Reading {reading.name}")
    return pl.DataFrame([typed(values, meaning(name, reading)).alias(name) for name, values in tracked])


def _has(text: str, pattern: str) -> bool:
    """A search that is many times quicker than that of `re`."""
    return bool(pl.Series([text]).str.contains(pattern).item())


def _cells(body: str, separator: str, width: int, above: int, reading: Reading) -> pl.DataFrame:
    """Every cell as stripped text, or null."""
    schema = {str(position): pl.String() for position in range(width)}
    padded_quote = f'(?m)(^|[{separator}]) +"'
    try:
        cells = pl.read_csv(f"{separator.join(schema)}\n{body}".encode(), separator=separator, schema=schema)
        # An inch mark swallows separators. Polars pads such a row, so that its last cell is null.
        is_sound = '"' not in body or not (cells.to_series(-1).has_nulls() or _has(body, padded_quote))
    except pl.exceptions.PolarsError:
        is_sound = False
    if not is_sound:
        cells = pl.DataFrame(_rows(body, separator, width, above, reading), schema=schema, orient="row")
    return cells.select(pl.all().str.strip_chars().replace("", None))


def _rows(body: str, separator: str, width: int, above: int, reading: Reading) -> list[list[str]]:
    """The slower parser, which takes inch marks and spaces around quotes, and can name the line at fault."""
    body = pl.Series([body]).str.replace_all(rf'(?m)(^|[{separator}]) *("(?:[^"]|"")*") *', "${1}${2}").item()
    rows, parser = [], csv.reader(io.StringIO(body), delimiter=separator, strict=True)
    try:
        for row in parser:
            if any(cell.strip() for cell in row[width:]):
                raise reading.error(
                    f"line {above + parser.line_num} has {len(row)} cells, not {width}",
                    f"put quotes around values that hold {separator!r}",
                )
            rows.append(row[:width] + [""] * (width - len(row)))
    except csv.Error:
        raise reading.error(f"line {above + parser.line_num} is not valid CSV", "check its quotes") from None
    return rows


def _without_spaces(values: pl.Series, column: str | None) -> pl.Series:
    """Drop the spaces between thousands. In metadata a plain space may part two numbers, so it stays."""
    if column in (*_NAMES, "bbox") or not values.str.contains_any(list(_SPACES)).any():
        return values
    space = f"[{_SPACES if column else _SPACES.strip(' ')}]"
    is_grouped = values.str.contains(f"^[-+]?[1-9][0-9]{{0,2}}({space}[0-9]{{3}})+([.,][0-9]+)?$")
    return values.str.replace_all(space, "").zip_with(is_grouped, values) if is_grouped.any() else values


def _with_decimal_points(columns: Named, separator: str, reading: Reading) -> Named:
    """Rewrite numbers that use commas. The whole file decides whether 1,234 is a fraction or a thousand."""
    numeric = {
        name: values
        for name, values in columns.items()
        if meaning(name, reading) not in (*_NAMES, "bbox")
        and (values.head(100).str.contains(_NUMBER).mean() or 0) > 0.5  # type: ignore[operator]
        and not values.head(100).str.contains(_IP_ADDRESS).all()
    }
    # Where semicolons part the cells, a point may mark thousands though no number has a comma.
    marks = "[,.]" if separator == ";" else ","
    if not any(values.str.contains(marks).any() for values in numeric.values()):
        return columns
    # Metadata such as "1,2" may be a list, so only the columns that we know have a say, where there are any.
    known = [values for name, values in numeric.items() if meaning(name, reading) not in (None, *_IDS)]
    numbers = pl.concat([values.alias("") for values in known or numeric.values()]).drop_nulls()
    numbers = numbers.filter(numbers.str.contains(_NUMBER))
    grouped = numbers.str.contains(COMMA_GROUPS)
    commas = (numbers.str.contains(DECIMAL_COMMA) & ~grouped).any()
    points = (numbers.str.contains(r"\.") & ~numbers.str.contains(f"{_POINT_GROUPS}|{DECIMAL_COMMA}")).any()
    unclear = numbers.str.contains(_POINT_GROUPS) if separator == ";" else grouped
    if not commas and not points and unclear.any():
        raise reading.error(
            f"{numbers.filter(unclear)[0]!r} could be a fraction or thousands",
            "save the table with commas between cells, decimal points and no thousands separator",
        )
    decimal_comma = commas or (not points and separator == ";")
    doubtful = numbers.filter(grouped | numbers.str.contains(_POINT_GROUPS))
    if commas and points and len(doubtful):
        raise reading.error(f"mixes decimal commas and points, so {doubtful[0]!r} is ambiguous", "use one")
    pattern = f"{DECIMAL_COMMA}|{_POINT_GROUPS}" if decimal_comma else COMMA_GROUPS
    if decimal_comma and not known and separator == ",":  # What may be a list can't make 1.125 a thousand.
        pattern = DECIMAL_COMMA
    marks_now = {".": "", ",": "."} if decimal_comma else {",": ""}
    return columns | {
        name: values.str.replace_many(marks_now).zip_with(values.str.contains(pattern), values)
        for name, values in numeric.items()
    }


def typed(values: pl.Series, column: str | None) -> pl.Series:
    """Integers, numbers, flags or dates where every cell is one. Names stay text, and so does `010`."""
    if column in _NAMES:
        return values
    if column in _IDS:
        return as_whole(values) if spells_integers(values) else values
    present = values.replace(_ABSENT, None)
    if present.null_count() == len(values):
        return values
    numbers = present.cast(pl.Float64, strict=False)
    if numbers.null_count() == present.null_count():
        if column is not None:
            return numbers
        if present.str.contains(r"^-?0[0-9]|^-?[0-9]{19}").any():
            return values
        integers = present.cast(pl.Int64, strict=False)
        if integers.null_count() == present.null_count():
            return integers
        # Versions 1.1 and 1.10 are two values, while 1 and 1.0, or 0.0 and -0.0, are one.
        padded = present.filter(present.str.contains(r"^[0-9]+\.[0-9]*[1-9]0+$")).unique()
        unpadded = padded.str.strip_chars_end("0")
        are_versions = unpadded.is_duplicated().any() or present.is_in(unpadded.implode()).any()
        return values if are_versions else numbers
    if column is None and (moments := as_moments(present)).dtype != pl.String:
        return moments
    if column is None and present.drop_nulls()[0].startswith("[") and present.str.contains(_TAGS).all():
        tags = present.str.extract_all("'[^']*'").list.eval(pl.element().str.strip_chars("'"))
        return tags if tags.list.len().sum() else values
    return _as_flags(present, values)


def _as_flags(present: pl.Series, values: pl.Series) -> pl.Series:
    """Flags, where they are `true` and `false`, or are spelled in several ways. Else the `values`."""
    first = simplify(present.drop_nulls()[0])
    if first not in FLAGS or (flags := as_flag(present)).null_count() > present.null_count():
        return values
    are_codes = present.filter(present.str.len_chars() == 1).str.to_lowercase().n_unique() > 2  # F, N, T
    is_mixed = flags.n_unique() < present.n_unique() and not are_codes
    return flags if first in ("true", "false") or is_mixed else values
