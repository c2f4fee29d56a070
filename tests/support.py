"""Small datasets, and short ways to run things on them."""

import io
import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch
from PIL import Image

from raysweep import recipes
from raysweep.data.draws import Draws, Shard
from raysweep.models.resnets import conv_bn_relu
from raysweep.training.packing import Pack
from raysweep.trial import Trial
from raysweep.world import World

CPU = World(torch.device("cpu"))
COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40), "": (90, 90, 90)}
TOY = {
    "data.source": "colours",
    "data.ood": "grey",
    "data.ood_val": "more_grey",
    "data.size": 16,
    "model.backbone": "tiny",
    "train.epochs": 2,
    "train.batch_size": 16,
    "train.precision": "fp32",
}


PRETRAINING = {"pretrain.source": "others", "pretrain.epochs": 2, "pretrain.batch_size": 16}


def encode(pixels, format="PNG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(
        file, format, **options
    )
    return file.getvalue()


def picture(label, rng, side=16):
    return (COLOURS[label] + rng.integers(-40, 41, (side, side, 3))).astype(np.uint8)


def write_parquet(path, images, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = [{"bytes": image, "path": f"{row}.png"} for row, image in enumerate(images)]
    pq.write_table(pa.table({"image": cells, **columns}), path)


def write_colours(path, count, seed, labels=("blue", "green", "red"), **columns):
    rng = np.random.default_rng(seed)
    names = [labels[row % len(labels)] for row in range(count)]
    images = [encode(picture(name, rng)) for name in names]
    write_parquet(
        path, images, label_name=names, **{key: [v] * count for key, v in columns.items()}
    )


def write_datasets(root):
    write_colours(root / "colours/train.parquet", 90, 0)
    write_colours(root / "colours/test.parquet", 30, 1)
    write_colours(root / "grey/test.parquet", 20, 2, labels=("",))
    write_colours(root / "more_grey/test.parquet", 20, 3, labels=("",))
    for seed, (domain, count) in enumerate({"east": 30, "north": 60, "west": 45}.items(), 4):
        write_colours(root / f"sites/{domain}.parquet", count, seed, domain=domain)
    write_colours(root / "others/train.parquet", 60, 9)
    return root


def toy(overrides=None):
    return recipes.lorot_ood().set(TOY).set(overrides or {})


def pretrained(tasks, overrides=None):
    return toy({**PRETRAINING, "pretrain.tasks": tasks, **(overrides or {})})


def run(config, library, store, threads=None):
    """Train and evaluate, and return the trial's record."""
    trial, usual = Trial.plan(config, library, store), torch.get_num_threads()
    torch.set_num_threads(threads or usual)
    while not store.result(trial.id):
        list(trial.run_stage(trial.next_stage(store), store, CPU))
    torch.set_num_threads(usual)
    return store.result(trial.id)


def run_packed(configs, library, store, world):
    """Train one-stage trials together on one device, and return their records."""
    trials = [Trial.plan(config, library, store) for config in configs]
    pack = Pack(world.device, len(trials))
    for trial in trials:
        pack.add(trial.id, trial.run_stage(0, store, world))
    while pack:
        assert not [error for error in pack.turn().values() if isinstance(error, Exception)]
    return [store.result(trial.id) for trial in trials]


def dropping_out():
    return torch.nn.Sequential(*conv_bn_relu(3, 8, 2), torch.nn.Dropout(), *conv_bn_relu(8, 8, 2))


def with_dropout(config):
    """Dropout draws from the process's own generator, which packed trials share."""
    return config.set({"model.backbone": dropping_out})


def weights(record, store):
    return safetensors.torch.load(store.weights(record.stages[-1]))


def draws(count, seed=0):
    return Draws(torch.Generator().manual_seed(seed), Shard.whole(count))


def options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def command(*arguments):
    return [sys.executable, "-m", "raysweep", *map(str, arguments)]


def raysweep(*arguments, code=0, **keywords):
    """Run the real command."""
    done = subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=600, **keywords
    )
    assert done.returncode == code, done.stderr
    return done


@contextmanager
def started(arguments, **keywords):
    """A process in a group of its own, which heeds Ctrl-C even if our parent ignores it."""
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        arguments, preexec_fn=heed, start_new_session=True, **pipes | keywords
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


def mlflow_runs(store, name, summaries=False):
    from raysweep.tracking import connect

    client = connect(store)
    experiment = client.get_experiment_by_name(name)
    runs = client.search_runs([experiment.experiment_id]) if experiment else []
    return [run for run in runs if ("summary" in run.data.tags) == summaries]


SWEEP = """
from ray import tune
from raysweep import Sweep, recipes
sweep = Sweep(recipes.lorot_ood().set({toy}), {space}, maximize="val/auroc", {more})
"""


def write_sweep(folder, space='{"lorot.weight": tune.uniform(0, 1)}', more="", **changes):
    folder.mkdir(exist_ok=True)
    (file := folder / "mine.py").write_text(SWEEP.format(toy=TOY | changes, space=space, more=more))
    return file


def photo(seed, side=64):
    """Smooth and varied, as a photograph is."""
    coarse = np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.BICUBIC)


def write_photos(folder, seeds, suffix="png", side=64, classes=("cat", "dog", "fox")):
    """Class folders. A seed gives the same picture and class wherever it is written."""
    for seed in seeds:
        (own := folder / classes[seed % len(classes)]).mkdir(parents=True, exist_ok=True)
        photo(seed).resize((side, side), Image.LANCZOS).save(own / f"{seed}-{side}.{suffix}")
    return folder


def cut_short(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def json_of(cli, *arguments):
    flag = ["--json"] if arguments[0] == "trial" else ["--format", "json"]
    return json.loads(cli(*arguments, *flag).out)


def cli_trial(cli, changes=None, what="lorot_ood"):
    return json_of(cli, "trial", what, *options(TOY | (changes or {})))


def exported(folder):
    return json.loads((folder / "model.json").read_text())
