"""The λ grid and the PACS task grid, cut down: the same trainings under each system."""

import json

from benchmarks.common import as_options, command_seconds, write_noise
from raysweep.data.catalog import PACS_DOMAINS
from raysweep.store import Store


def lambda_grid(data):
    write_noise(data / "cifar/train.parquet", 640, 32)
    write_noise(data / "cifar/test.parquet", 20, 32)
    write_noise(data / "unknown/test.parquet", 20, 32)
    settings = {"data.source": data / "cifar", "data.ood": data / "unknown", "train.epochs": 2}
    return "lorot_lambda_grid", settings


def pacs_grid(data):
    for domain in PACS_DOMAINS:
        write_noise(data / f"sites/{domain}.parquet", 42, 224, classes=7, domain=domain)
    write_noise(data / "photos/train.parquet", 142, 256)
    settings = {"data.source": data / "sites", "data.target": "photo,sketch", "train.epochs": 2}
    return "pacs_tasks", settings | {"pretrain.source": data / "photos", "pretrain.epochs": 1}


def run(folder):
    yield "Grid", "Trainings", "raysweep, s", "Plain, s", "Expert, s"
    for title, grid in (("λ", lambda_grid), ("PACS tasks", pacs_grid)):
        (here := folder / title).mkdir()
        name, settings = grid(here / "data")
        options = as_options(settings)
        command_seconds(here, "raysweep", name, "--dry-run", *options)  # decodes, for all alike
        ours = command_seconds(here, "raysweep", name, "--seeds=1", *options)
        store = Store(here / "runs")
        stages = {stage for entry in store.sweep().entries for stage in entry.stages}
        cells = []
        for who in ("plain", "expert"):
            theirs = command_seconds(here, "benchmarks.stock_tune", who, name, *options)
            assert len(json.loads((here / "results.json").read_text())) == len(stages)
            cells.append(f"{theirs:.0f} ({theirs / ours:.2f}×)")
        yield title, len(stages), f"{ours:.0f}", *cells
