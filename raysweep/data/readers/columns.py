"""Which of a table's columns hold the label, the domain, the split and the group."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from raysweep.data.readers.base import choices, some
from raysweep.data.readers.names import only_split_in, split_in, words
from raysweep.data.readers.settings import AUTO, NONE, ReadSettings
from raysweep.errors import Ambiguous, unknown

Columns = dict[str, list[str]]  # each heading's cells

# Without case or punctuation, and the preferred one first.
HEADINGS: Mapping[str, Sequence[str]] = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image"),
    "label": ("label", "class", "labelname", "classname"),
    "domain": ("domain",),
    "split": ("split",),
    "group": ("group", "groupid", "patientid", "patient", "subjectid", "lesionid", "slideid"),
}
LIKELY_LABELS = {
    *("labels", "classes", "category", "categories", "target", "targets", "finelabel"),
    *("labelid", "classid", "categoryid", "diagnosis", "dx", "species", "breed"),
}
NOT_LABELS = {
    *("id", "index", "idx", "fold", "kfold", "width", "height", "x", "y", "size", "format", "date"),
    *("source", "url", "license", "licence", "author", "text", "caption", "note", "notes"),
}
# Columns of yes and no: the split that each means.
SPLIT_FLAGS = {
    "istrain": ("train", "test"),
    "istrainingimage": ("train", "test"),
    "isvalid": ("val", "train"),
    "istest": ("test", "train"),
}
YES, NO = {"1", "1.0", "true", "True", "TRUE"}, {"0", "0.0", "false", "False", "FALSE", ""}
YES_OR_NO = YES | NO
NUMBERED_SPLITS = {"0": "train", "1": "val", "2": "test"}
# As pandas, R, SQL and Excel write it. Not `None` or `na`, which are the names of real classes.
MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?", "-1", "-1.0"}


@dataclass
class Fields:
    """A table's text for each role that it has."""

    values: Columns = field(default_factory=dict)  # by role
    headings: dict[str, str] = field(default_factory=dict)  # by role
    unused: list[str] = field(default_factory=list)
    # Named by a setting, a heading such as `label` or its place in a list; under a heading such as
    # `category`, or one-hot; or merely the only column that could be one.
    label_kind: Literal["", "named", "likely", "guessed"] = ""
    doubt: str = ""

    def describe(self) -> str:
        used = ", ".join(f"{role} from {_shown(own)}" for role, own in self.headings.items())
        return used + (f"; not used: {some(map(_shown, self.unused))}" if self.unused else "")


def _shown(heading: str) -> str:
    return f"column {heading}" if heading.isdecimal() else heading


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def known_roles(headings: Iterable[str]) -> set[str]:
    found = set(map(plain, headings))
    return {role for role, names in HEADINGS.items() if found.intersection(names)}


def as_text(value: object) -> str:
    """A cell of a typed table. A list of one is its element."""
    if isinstance(value, list) and len(value) < 2:
        return as_text(value[0]) if value else ""
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return "" if value is None else str(value).strip()


def heading_for(
    role: str,
    table: str,
    headings: Iterable[str],
    settings: ReadSettings,
    known: Sequence[str] = (),
) -> str:
    """The column that the settings name, or else one with a known heading, or else nothing."""
    headings, wanted = list(headings), settings.column(role)
    if wanted == NONE:
        return ""
    if wanted in headings and wanted != AUTO:
        return wanted
    by_plain = {plain(heading): heading for heading in reversed(headings)}
    if wanted == AUTO:
        return next((by_plain[name] for name in known or HEADINGS[role] if name in by_plain), "")
    if plain(wanted) in by_plain:
        return by_plain[plain(wanted)]
    raise unknown(f"column of {table} in data.{role}_column,", wanted, headings)


def read_fields(
    table: str,
    columns: Columns,
    settings: ReadSettings,
    has_header: bool = True,
    label_headings: Sequence[str] = (),
) -> Fields:
    """`columns` are all but the images' own."""
    fields, free = Fields(), dict(columns)
    # Before any heading is taken for a role, since a class may be called `Y` or `group`.
    if has_header and settings.label_column == AUTO and "label" not in known_roles(columns):
        _read_one_hot(fields, free, needs_all=True)
    # Those that the settings name go first, so that no known heading takes their column.
    roles = sorted(("label", "domain", "split", "group"), key=lambda r: settings.column(r) == AUTO)
    for role in roles:
        known = label_headings if role == "label" else ()
        among = free if settings.column(role) == AUTO else columns
        if heading := heading_for(role, table, among, settings, known):
            fields.headings[role], fields.values[role] = heading, columns[heading]
            free.pop(heading, None)
    if fields.headings.get("label") in columns:
        fields.label_kind = "named"

    if "split" not in fields.values and settings.split_column == AUTO:
        _infer_split(fields, free, table)
    if "label" not in fields.values and settings.label_column == AUTO:
        _infer_label(fields, free, table, has_header)
    fields.unused = list(free)
    _tidy(fields, table, settings)
    return fields


def _infer_split(fields: Fields, free: Columns, table: str) -> None:
    """A column of `train` and `test` is the split, whatever its heading."""
    found = [
        heading
        for heading, values in free.items()
        if plain(heading) in SPLIT_FLAGS
        or (plain(heading) == "partition" and set(values) == NUMBERED_SPLITS.keys())
        or (any(values) and all(only_split_in(text) for text in set(values) if text))
    ]
    if len({tuple(free[heading]) for heading in found}) > 1:
        problem = f"{table} has several columns of splits."
        raise Ambiguous(choices(problem, "split_column", [*found, NONE]))
    if found:
        fields.headings["split"], fields.values["split"] = found[0], free.pop(found[0])


def _is_likely_label(heading: str, table_headings: Iterable[str]) -> bool:
    if plain(heading) == "y":  # unless it is a coordinate
        return "x" not in map(plain, table_headings)
    return plain(heading) in LIKELY_LABELS or words(heading)[-1:] in (
        ["label"],
        ["labels"],
        ["class"],
    )


def _infer_label(fields: Fields, free: Columns, table: str, has_header: bool) -> None:
    candidates = likely = [heading for heading in free if _is_likely_label(heading, free)]
    if not likely:
        if has_header and _read_one_hot(fields, free, needs_all=False):
            return
        candidates = [
            heading
            for heading, values in free.items()
            if plain(heading) not in NOT_LABELS and _could_be_classes(values)
        ]
    if not has_header:  # beside a name, numbers are counts, and four of them are a box
        named = [heading for heading in candidates if not _are_numbers(free[heading])]
        candidates = named if named or len(free) >= 4 else candidates
    if len(candidates) > 1:
        candidates = [heading for heading in candidates if len(set(free[heading])) > 1]
    if candidates and all(same_classes(free[candidates[0]], free[c]) for c in candidates[1:]):
        heading = min(candidates, key=lambda heading: _are_numbers(free[heading]))
        fields.headings["label"], fields.values["label"] = heading, free.pop(heading)
        fields.label_kind = "likely" if likely else "guessed" if has_header else "named"
    elif candidates:
        problem = f"Several columns of {table} could be its label, and an image has only one."
        fields.doubt = choices(problem, "label_column", candidates)


def _read_one_hot(fields: Fields, free: Columns, needs_all: bool) -> bool:
    """A column for each class, with a 1 in one of them, as Roboflow writes labels."""
    flags = [heading for heading, values in free.items() if YES_OR_NO.issuperset(values)]
    if len(flags) < 2 or (needs_all and len(flags) < len(free)):
        return False
    rows = zip(*(free[heading] for heading in flags), strict=True)
    ticked = [[name for name, cell in zip(flags, row, strict=True) if cell in YES] for row in rows]
    if any(len(names) > 1 for names in ticked) or sum(map(len, ticked)) <= len(ticked) / 2:
        return False
    fields.label_kind = "likely"
    fields.headings["label"] = f"the one-hot columns {some(flags, 3)}"
    fields.values["label"] = [
        names[0] if names not in ([], ["Unlabeled"]) else "" for names in ticked
    ]
    for heading in flags:
        del free[heading]
    return True


def _could_be_classes(values: list[str]) -> bool:
    """Ids, captions and measurements do not repeat much."""
    distinct = set(values) - {""}
    measured = any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", text) for text in distinct)
    return 0 < len(distinct) <= max(10, 0.9 * len(values)) and not measured


def _are_numbers(values: list[str]) -> bool:
    return all(re.fullmatch(r"[-\d.]*", text) for text in set(values))


def same_classes(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two columns differ only in what they call each class."""
    return len(set(zip(one, other, strict=True))) == len(set(one)) == len(set(other))


def _tidy(fields: Fields, table: str, settings: ReadSettings) -> None:
    values = fields.values
    for role in {"label", "group"} & values.keys():
        distinct = set(values[role])
        # Two classes are often -1 and 1.
        is_signed = role == "label" and distinct - {""} in (
            {"-1", "1"},
            {"-1", "+1"},
            {"-1.0", "1.0"},
        )
        if distinct & MISSING and not is_signed:
            values[role] = ["" if text in MISSING else text for text in values[role]]
        if role == "label" and (several := [t for t in distinct if re.fullmatch(r"\[.+,.+\]", t)]):
            fields.doubt = f"{table}: each image needs one label, but one has {min(several)[:60]}."
    if "split" in values:
        meanings = _split_meanings(fields.headings["split"], set(values["split"]), table, settings)
        values["split"] = [meanings[text] for text in values["split"]]


def _split_meanings(
    heading: str, texts: set[str], table: str, settings: ReadSettings
) -> dict[str, str]:
    if plain(heading) in SPLIT_FLAGS and texts <= YES_OR_NO:
        yes, no = SPLIT_FLAGS[plain(heading)]
        return {text: yes if text in YES else no for text in texts}
    numbered = texts - {""} <= NUMBERED_SPLITS.keys()
    if numbered and settings.split_column != AUTO:
        return NUMBERED_SPLITS | {"": ""}
    meanings = {text: split_in(text) for text in texts}
    if strangers := sorted(text for text in texts - MISSING if text and not meanings[text]):
        problem = f"{table}: the split {strangers[0][:60]!r} is not train, val or test."
        if numbered:
            problem += " Naming its column reads 0, 1 and 2 as those."
        raise Ambiguous(choices(problem, "split_column", [heading, NONE] if numbered else [NONE]))
    return meanings
