"""One table as a list of images, each with what the table says about it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import PurePosixPath

from raysweep.data.readers.base import Sample, choices, is_image
from raysweep.data.readers.columns import Columns, Fields, heading_for, read_fields
from raysweep.data.readers.names import is_mask, only_split_in, split_in
from raysweep.data.readers.paths import Finder, probes_of
from raysweep.data.readers.settings import AUTO, ReadSettings
from raysweep.data.readers.tables import Table
from raysweep.errors import Ambiguous, InputError

# Where a role comes from, if not from a column.
BY_NAME, BY_FOLDERS = "its name", "the folders"


@dataclass(frozen=True, eq=False)
class Manifest:
    table: Table
    paths: list[str]
    fields: Fields
    bases: list[str]  # the folders that its names start from

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def stem(self) -> str:
        return stem_of(self.name)

    @cached_property
    def images(self) -> set[str]:
        return set(self.paths)

    @cached_property
    def folders(self) -> list[str]:
        return [path.rpartition("/")[0] for path in self.paths]

    def has(self, role: str) -> bool:
        return any(self.fields.values.get(role, ()))

    def column(self, role: str) -> list[str]:
        return self.fields.values.get(role) or [""] * len(self.paths)

    def origin(self, role: str) -> str:
        """The column that gives `role`, or where else it comes from, if anywhere."""
        return self.fields.headings.get(role, "")

    def giving(self, values: Columns, origin: str) -> "Manifest":
        """With roles taken from elsewhere than its columns."""
        if not values:
            return self
        headings = self.fields.headings | dict.fromkeys(values, origin)
        fields = replace(self.fields, values=self.fields.values | values, headings=headings)
        return replace(self, fields=fields)

    def without(self, role: str) -> "Manifest":
        values, headings = dict(self.fields.values), dict(self.fields.headings)
        values.pop(role, None)
        headings.pop(role, None)
        return replace(self, fields=replace(self.fields, values=values, headings=headings))

    def samples(self) -> list[Sample]:
        columns = map(self.column, ("label", "domain", "split", "group"))
        samples = map(Sample, self.paths, self.paths, *columns)
        # A row that is repeated under a header is meant, as a way to oversample.
        keeps_all = self.table.has_header or len(self.images) == len(self.paths)
        return list(samples if keeps_all else dict.fromkeys(samples))

    def describe(self) -> str:
        where = f" in {', '.join(self.bases)}" if self.bases != ["."] else ""
        return f"{self.name}: {len(self.paths):,} images{where}; {self.fields.describe()}"


def stem_of(name: str) -> str:
    """`train` for `lists/train.csv`, and `labels train` for a sheet, `labels.xlsx#train`."""
    file, _, sheet = name.partition("#")
    return f"{PurePosixPath(file).stem} {sheet}".strip()


def split_of_file(name: str) -> str:
    """From a file's own name, or else from its folder's."""
    return split_in(stem_of(name)) or only_split_in(PurePosixPath(name).parent.name)


def split_by_name(fields: Fields, name: str, rows: int, settings: ReadSettings) -> None:
    """Give a table without a column of splits the split that its file is named after."""
    is_open = "split" not in fields.values and settings.split_column == AUTO
    if is_open and (split := split_of_file(name)):
        fields.values["split"], fields.headings["split"] = [split] * rows, BY_NAME


def read_manifest(table: Table, finder: Finder, settings: ReadSettings) -> Manifest | None:
    """None if no column leads to an image."""
    if not (heading := _path_heading(table, finder, settings)):
        return None
    others = {name: values for name, values in table.columns.items() if name != heading}
    fields = read_fields(table.name, others, settings, table.has_header)
    names, fields.headings = table.columns[heading], {"path": heading} | fields.headings
    for role, values in {"path": names, "domain": fields.values.get("domain", ())}.items():
        if "" in values:
            raise InputError(
                f"{table.file}, line {table.lines[values.index('')]}: it has no {role}."
            )
    split_by_name(fields, table.name, len(names), settings)

    beside = str(table.file.parent)
    if len(set(names)) < len(names):
        names = _with_their_folders(names, fields, partial(finder.holds_all, beside))
    rows_by_split = defaultdict(list)
    for row, split in enumerate(fields.values.get("split") or [""] * len(names)):
        rows_by_split[split].append(row)
    paths, bases = list(names), []
    for split, rows in rows_by_split.items():
        base, found = finder.find(table.name, beside, [names[row] for row in rows], split)
        bases.append(finder.shown(base))
        for row, path in zip(rows, found, strict=True):
            paths[row] = path
    return Manifest(table, paths, fields, list(dict.fromkeys(bases)))


def _with_their_folders(
    names: list[str], fields: Fields, exist: Callable[[Sequence[str]], bool]
) -> list[str]:
    """Names repeat where each class's or domain's folder numbers its files from 0."""
    for roles in (["domain", "label"], ["label"], ["domain"]):
        if all(role in fields.values for role in roles):
            rows = zip(*(fields.values[role] for role in roles), names, strict=True)
            if exist(probes_of(paths := list(map("/".join, rows)))):
                return paths
    return names


def _path_heading(table: Table, finder: Finder, settings: ReadSettings) -> str:
    """The column whose cells lead to images, whatever it is called."""
    names_image = partial(finder.names_image, str(table.file.parent))
    known = heading_for("path", table.name, table.columns, settings)
    if known and any(map(names_image, probes_of(table.columns[known]))):
        return known
    if settings.path_column != AUTO:
        return ""
    files = {h: v for h, v in table.columns.items() if any(map(is_image, probes_of(v)))}
    found = [
        heading for heading, values in files.items() if any(map(names_image, probes_of(values)))
    ]
    found = [heading for heading in found if not is_mask(heading)] or found
    if files:
        return found[0] if found else ""

    # Without a suffix, a label or a row's number can be a file's name by chance.
    ids = [
        heading
        for heading, values in table.columns.items()
        if len(set(values)) > len(values) / 2
        and sum(map(names_image, probes := probes_of(values))) > len(probes) / 2
    ]
    if len(ids) > 1:
        ids = [heading for heading in ids if not _counts_rows(table.columns[heading])] or ids[-1:]
    if len(ids) > 1:
        problem = f"Several columns of {table.name} could name its images."
        raise Ambiguous(choices(problem, "path_column", ids))
    return ids[0] if ids and not _is_legend(table.columns) else ""


def _counts_rows(values: list[str]) -> bool:
    return any(values == [str(start + row) for row in range(len(values))] for start in (0, 1))


def _is_legend(columns: Columns) -> bool:
    """A table of each class's number and name, in which nothing repeats."""
    return len(columns) > 1 and all(len(set(values)) == len(values) for values in columns.values())
