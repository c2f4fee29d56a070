"""The data command."""

import json
from pathlib import Path

from raysweep.cli.output import print_table
from raysweep.data.catalog import is_benchmark
from raysweep.data.library import Library
from raysweep.data.settings import DataSettings
from raysweep.data.survey import Survey
from raysweep.errors import InputError

MOST_LINES = 50


def describe_data(source: str, library: Library, pins: dict[str, str], as_json: bool) -> None:
    own = {
        key.removeprefix("data."): value for key, value in pins.items() if key.startswith("data.")
    }
    settings = DataSettings().changed(own, "data.")
    dataset = library.dataset(source, settings).at_depth(settings.bits)
    if doubt := dataset.reader.reading.doubt:
        raise InputError(doubt)
    survey = Survey.of(dataset)
    if as_json:
        print(json.dumps(vars(survey)))
        return
    print(f"{source}: {survey.layout}", *survey.used, *survey.unused, sep="\n  ")
    splits = ", ".join(f"{name} {count:,}" for name, count in survey.splits.items())
    print(
        f"{survey.images:,} images, {len(survey.classes)} classes, splits: {splits or 'none given'}"
    )
    print(f"Fingerprint {survey.fingerprint}\n")

    by_domain = survey.counts.values()
    classes = list(next(iter(by_domain), {}))
    lines = [
        [name or "(no class)", *(str(counts[name]) for counts in by_domain)] for name in classes
    ]
    totals = ["all", *(str(sum(counts.values())) for counts in by_domain)]
    print_table(
        ["class", *(name or "images" for name in survey.counts)], [*lines[:MOST_LINES], totals]
    )
    _print_rest(lines)

    print(f"\nUnreadable files: {len(survey.unreadable)}", *survey.unreadable, sep="\n  ")
    copies = [" = ".join(names) for names in survey.duplicates]
    fate = "a benchmark keeps them" if is_benchmark(source) else "trials keep them apart"
    warning = f" ({fate})" if copies else ""
    print(
        f"Images in several splits or domains: {len(copies)}{warning}",
        *copies[:MOST_LINES],
        sep="\n  ",
    )
    _print_rest(copies)


def preview_data(
    source: str, library: Library, file: Path, sweep: str | None, pins: dict[str, str]
) -> None:
    from raysweep import recipes
    from raysweep.cli.loading import load_sweep
    from raysweep.report.preview import draw_preview

    config = load_sweep(sweep).config if sweep else recipes.finetune()
    config = config.set(pins)
    draw_preview(library.dataset(source, config.data), config, file)


def _print_rest(lines: list) -> None:
    if len(lines) > MOST_LINES:
        print(f"  … and {len(lines) - MOST_LINES:,} more: see --json")
