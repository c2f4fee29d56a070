"""The data command."""

import json
from pathlib import Path

from raysweep.cli.output import print_table
from raysweep.data.catalog import is_benchmark
from raysweep.data.library import Library
from raysweep.data.survey import Survey

MOST_LINES = 50


def describe_data(source: str, library: Library, as_json: bool) -> None:
    survey = Survey.of(library.dataset(source))
    if as_json:
        print(json.dumps(vars(survey)))
        return
    print(f"{source}: {survey.layout}")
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
    draw_preview(library.dataset(source), config.set(pins), file)


def _print_rest(lines: list) -> None:
    if len(lines) > MOST_LINES:
        print(f"  … and {len(lines) - MOST_LINES:,} more: see --json")
