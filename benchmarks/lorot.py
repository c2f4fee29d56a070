"""The `lorot_ood` recipe's steps and epochs, beside the plain recipe."""

from benchmarks.common import DEVICE, ON_GPU, noise_images, now, print_header, print_row, race
from benchmarks.plain_lorot import PlainLoRot
from raysweep import recipes
from raysweep.data.splits import Splits
from raysweep.evaluation.inference import Inference
from raysweep.evaluation.metrics import validation_metrics
from raysweep.training.hardware import uses_bf16
from raysweep.training.loop import train
from raysweep.training.stage import Stage
from raysweep.world import World

EPOCHS = 2  # the first warms up


def cifar_like(folder, images):
    """Training, validation and OOD sets in the main sweep's proportions."""
    train, val, ood = (
        noise_images(folder / f"{share}.rgb", images * share // 45000, 32)
        for share in (45000, 5000, 5640)
    )
    return Splits(tuple("0123456789"), 32, train, val, ood_val={"ood": ood})


def time_ours(config, data):
    """Seconds for the last epoch's steps, and for all of that epoch."""
    schedule = config.train.changed({"epochs": EPOCHS})
    stage = Stage(config.model, config.train_tasks(), schedule, data, seed=0, workers=1)
    network = stage.build_network(DEVICE)
    inference = Inference(network, data.size, World(), uses_bf16("auto", DEVICE))
    steps_ended, epochs_ended = [], []

    def validate():
        steps_ended.append(now())
        return validation_metrics(inference, data, "kl")

    for progress in train(stage, inference, validate):
        if progress.metrics:
            epochs_ended.append(now())
    return steps_ended[-1] - epochs_ended[-2], epochs_ended[-1] - epochs_ended[-2]


def time_plain(kind, *arguments):
    recipe = kind(*arguments)
    for _ in range(EPOCHS):
        started = now()
        recipe.train_epoch()
        trained = now()
        recipe.validate()
    return trained - started, now() - started


def print_race(work, images, seconds):
    plain = seconds["plain"]
    for name, own in seconds.items():
        rates = (
            f"{images / mine:,.0f} ({theirs / mine:.2f}×)"
            for mine, theirs in zip(own, plain, strict=True)
        )
        print_row(work, name, *rates)


def run(folder, rounds):
    data = cifar_like(folder, 19200 if ON_GPU else 768)
    print_header("Work", "Code", "Steps, images/s", "Epochs with validation, images/s")
    for variant in "ie":
        config = recipes.lorot_ood().set({"lorot.variant": variant})
        contenders = {
            "plain": (time_plain, PlainLoRot, data, DEVICE, variant),
            "raysweep": (time_ours, config, data),
        }
        if ON_GPU:
            contenders["with CUDA graph"] = time_ours, config.set({"train.cuda_graph": True}), data
        print_race(f"LoRot-{variant.upper()}", len(data.train), race(contenders, rounds))
