"""CSV, lists, JSON Lines, spreadsheets and Parquet, each as headings and columns of text."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from raysweep.data.readers.base import IMAGE_SUFFIXES, choices, is_image
from raysweep.data.readers.columns import Columns, as_text, known_roles
from raysweep.data.readers.paths import Finder
from raysweep.data.readers.settings import AUTO
from raysweep.errors import Ambiguous, InputError

TEXT = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list")
JSON_LINES = (".jsonl", ".ndjson")
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (*TEXT, *JSON_LINES, *SPREADSHEETS, ".parquet")

LARGEST_BYTES = 500 << 20
TOP_ROWS = 30  # among which the header or the first image is sought
TOP_CHARACTERS = 50_000
SEPARATORS = ",;\t|"

PATH_THEN_REST = re.compile(
    rf"(.+\.(?:{'|'.join(sorted(IMAGE_SUFFIXES))}))(?:\s+(.+))?", re.IGNORECASE
)
# Any bytes pass as Windows-1252. Other alphabets then give runs of accents and signs.
NOT_WESTERN = re.compile(r"[^\x00-\x7f]{3}|[^\x00-\x7f][¡-¿×÷](?<![\xa0][«»])|[‚ƒ†‡ˆ‰‹˜›]")
OTHER_ENCODINGS = ("cp1251", "cp932", "gb18030", "cp949", "cp1250", "cp1252")

Row = tuple[int, list[str]]  # its line number, and its cells
Cutter = Callable[[str], Iterator[Row]]
NamesImage = Callable[[str], bool]


@dataclass(frozen=True)
class Table:
    name: str  # its path from the dataset's folder, with `#sheet` if a workbook has several
    file: Path
    columns: Columns  # by heading, or by number if it has no header
    lines: Sequence[int]  # each row's number in the file
    has_header: bool = True


def read_tables(name: str, file: Path, encoding: str, finder: Finder) -> list[Table]:
    """The tables in `file`. Text and sheets that name no image are left out."""
    suffix = file.suffix.lower()
    try:
        if (size := file.stat().st_size) > LARGEST_BYTES:
            raise InputError(f"{file} has {size >> 20} MB; the limit is {LARGEST_BYTES >> 20} MB.")
        if suffix == ".parquet":
            from raysweep.data.readers.parquet import text_columns

            return [_numbered(name, file, text_columns(file))]
        if suffix in SPREADSHEETS:
            return list(_sheets(name, file, partial(finder.names_image, str(file.parent))))
        text = _read_text(file, encoding)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror or error}.") from None
    if suffix in JSON_LINES:
        return [_json_lines(name, file, text)]
    return list(_text_table(name, file, text, finder))


def _read_text(file: Path, encoding: str) -> str:
    from charset_normalizer import from_path

    allowed = ["utf_8", "utf_16", "cp1252"] if encoding == AUTO else [encoding]
    match = from_path(file, cp_isolation=allowed, threshold=1).best()
    if match is None or (
        encoding == AUTO and match.encoding == "cp1252" and NOT_WESTERN.search(str(match))
    ):
        expected = "UTF-8" if encoding == AUTO else encoding
        problem = f"{file} is not text in {expected}. Save it as UTF-8, or name its encoding."
        raise Ambiguous(choices(problem, "encoding", OTHER_ENCODINGS))
    return str(match)


def _numbered(name: str, file: Path, columns: Columns) -> Table:
    return Table(name, file, columns, range(1, max(map(len, columns.values()), default=0) + 1))


def _json_lines(name: str, file: Path, text: str) -> Table:
    records: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            records[number] = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file}, line {number}: this is not JSON ({error}).") from None
        if not isinstance(records[number], dict):
            raise InputError(f'{file}, line {number}: expected {{"file_name": …, "label": …}}.')
    keys = dict.fromkeys(key for record in records.values() for key in record)
    columns = {key: [as_text(record.get(key)) for record in records.values()] for key in keys}
    return Table(name, file, columns, list(records))


def _sheets(name: str, file: Path, names_image: NamesImage) -> Iterator[Table]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(file)
        sheets = {sheet: _cells(book, sheet, file.suffix) for sheet in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"Cannot read {file} as a spreadsheet: {error}") from None
    for sheet, values in sheets.items():
        rows = list(_filled(enumerate(([*map(_cell_text, row)] for row in values), 1)))
        top = rows[:TOP_ROWS]
        if start := _start_by_headings(top) or _start_by_images(top, names_image):
            yield _table(f"{name}#{sheet}" if len(sheets) > 1 else name, file, rows, start)


def _cells(book: Any, name: str, suffix: str) -> list[list[object]]:
    """A cell that is merged over several rows holds for each. The library cannot tell in ODS."""
    has_merges = suffix.lower() != ".ods"
    sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _cell_text(value: object) -> str:
    """Spreadsheets keep whole numbers as floats."""
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value)


@dataclass(frozen=True)
class Start:
    """Where a table begins, below any title."""

    line: int
    is_header: bool
    known_headings: int = 0


def _text_table(name: str, file: Path, text: str, finder: Finder) -> Iterator[Table]:
    if found := _how_to_cut(file, text[:TOP_CHARACTERS], finder):
        cut, start = found
        table = _table(name, file, _filled(cut(text)), start)
        if '"' in text:
            _check_quotes(table, partial(finder.names_image, str(file.parent)))
        yield table


def _how_to_cut(file: Path, opening: str, finder: Finder) -> tuple[Cutter, Start] | None:
    """Separators go before spaces, and known headings before cells that lead to images."""
    marks = [mark for mark in SEPARATORS if mark in opening]
    if '" "' in opening:  # as R writes a table
        marks.append(" ")
    delimited: list[Cutter] = [partial(_delimited, file, mark) for mark in marks]
    spaced: list[Cutter] = [partial(_spaced, _path_then_rest), partial(_spaced, str.split)]
    tops = {cut: list(islice(_filled(cut(opening)), TOP_ROWS)) for cut in delimited + spaced}
    # `3 cat/a.jpg` is no path, though it would pass for one without its first folder.
    for whole in (True, False):
        names_image = partial(finder.names_image, str(file.parent), whole=whole)
        for cutters in (delimited, spaced):
            headed = [
                (cut, start)
                for cut in cutters
                if (start := _start_by_headings(tops[cut], cut in spaced))
            ]
            if headed:
                return max(headed, key=lambda pair: pair[1].known_headings)
            for cut in cutters:
                if start := _start_by_images(tops[cut], names_image):
                    return cut, start
    return None


def _delimited(file: Path, separator: str, text: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    first_line = 1
    try:
        for cells in reader:
            yield first_line, [cell.strip() for cell in cells]
            first_line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {first_line}: {error}. Is a quote left open?") from None


def _spaced(cut: Callable[[str], list[str]], text: str) -> Iterator[Row]:
    for number, line in enumerate(text.splitlines(), 1):
        if not (line := line.strip()).startswith("#"):
            yield number, cut(line)


def _path_then_rest(line: str) -> list[str]:
    """A path with a suffix may hold spaces, and so may a label that is not numbers."""
    match = PATH_THEN_REST.fullmatch(line)
    path, rest = (
        (match[1], match[2] or "") if match else line.replace("\t", " ").partition(" ")[::2]
    )
    if " " in rest and not re.fullmatch(r"[-\d.\s]*", rest):
        return [path, rest.strip()]
    return [path, *rest.split()]


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(row[1]))


def _start_by_headings(top: Sequence[Row], is_spaced: bool = False) -> Start | None:
    """The row with the most known headings: the path's, and at least one more."""
    starts = [
        Start(line, True, len(roles))
        for line, cells in top
        if "path" in (roles := known_roles(cells))
        and len(roles) > 1
        # Cut at its spaces, `Image Name,Tumor Class` would show two of them.
        and not (is_spaced and any(mark in cell for cell in cells for mark in SEPARATORS))
    ]
    return max(starts, key=lambda start: start.known_headings, default=None)


def _start_by_images(top: Sequence[Row], names_image: NamesImage) -> Start | None:
    """The first row that names an image, or the header above it."""
    for number, (line, cells) in enumerate(top):
        if any(map(names_image, [*filter(is_image, cells)] or cells)):
            above = [row for row in top[:number] if not row[1][0].startswith("#")]
            if listed := [row for row in above if any(map(is_image, row[1]))]:
                line, cells = listed[0]  # the first images are missing
                above = above[: above.index(listed[0])]
            headers = [row for row in above if len(_trimmed(row[1])) >= len(_trimmed(cells))]
            return Start(headers[0][0], True) if headers else Start(line, False)
    return None


def _trimmed(cells: list[str]) -> list[str]:
    filled = [position for position, cell in enumerate(cells) if cell]
    return cells[: filled[-1] + 1]


def _table(name: str, file: Path, rows: Iterable[Row], start: Start) -> Table:
    body = [row for row in rows if row[0] >= start.line]
    if start.is_header:
        header = body[0][1]
        body = [row for row in body if row[1] != header]  # joined files repeat it
        # R writes no heading above its row numbers.
        if body and all(
            len(cells) == len(header) + 1 and cells[0].isdecimal() for _, cells in body
        ):
            header = ["", *header]
    else:
        body = [row for row in body if not row[1][0].startswith("#")]
        header = [""] * max((len(cells) for _, cells in body), default=0)
    for line, cells in body:
        if len(cells) > len(header) and any(cells[len(header) :]):
            problem = f"it has {len(_trimmed(cells))} cells under {len(header)} headings"
            raise InputError(f"{file}, line {line}: {problem}.")
    columns: Columns = {}
    transposed = zip_longest(header, *(cells for _, cells in body), fillvalue="")
    for number, (heading, *values) in enumerate(transposed, 1):
        if heading or any(values):
            columns[heading if heading and heading not in columns else str(number)] = values
    return Table(name, file, columns, [line for line, _ in body], start.is_header)


def _check_quotes(table: Table, names_image: NamesImage) -> None:
    """A quote that is left open swallows the rows below it into one cell."""
    for values in table.columns.values():
        for line, value in zip(table.lines, values, strict=True):
            if "\n" not in value and "\r" not in value:
                continue
            below = re.split(f"[{SEPARATORS}\n]", "\n".join(value.splitlines()[1:4]))
            if any(is_image(cell := text.strip(' "')) or names_image(cell) for text in below):
                raise InputError(f"{table.file}, line {line}: a quote is opened and not closed.")
