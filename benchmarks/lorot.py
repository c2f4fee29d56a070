"""The `lorot_ood` recipe's steps and epochs, beside the plain recipe."""

from benchmarks.common import DEVICE, ON_GPU, noise_images, print_header, race
from benchmarks.epochs import HEADER, print_race, time_ours, time_plain
from benchmarks.plain_lorot import PlainLoRot
from raysweep import recipes
from raysweep.data.splits import Splits
from raysweep.training.stage import Stage


def cifar_like(folder, images):
    """Training, validation and OOD sets in the main sweep's proportions."""
    train, val, ood = (
        noise_images(folder / f"{share}.rgb", images * share // 45000, 32)
        for share in (45000, 5000, 5640)
    )
    return Splits(tuple("0123456789"), 32, train, val, ood_val={"ood": ood})


def run(folder, rounds):
    data = cifar_like(folder, 19200 if ON_GPU else 768)
    print_header(*HEADER)
    for variant in "ie":
        config = recipes.lorot_ood().set({"lorot.variant": variant})
        stage = Stage(config.model, config.train_tasks(), config.train, data, seed=0, workers=1)
        contenders = {
            "plain": (time_plain, PlainLoRot, data, DEVICE, variant),
            "raysweep": (time_ours, stage),
        }
        if ON_GPU:
            contenders["with CUDA graph"] = time_ours, stage, True
        print_race(f"LoRot-{variant.upper()}", len(data.train), race(contenders, rounds))
