"""Augmentation alone, on whole batches, beside torchvision on one PIL image at a time."""

import torch
from PIL import Image
from torchvision import transforms as T

from benchmarks.common import DEVICE, now, print_header, print_row
from raysweep.data.draws import Draws, Shard
from raysweep.training.augmentation import Augmentation
from raysweep.training.hardware import tune_for

KINDS = {
    "Resized crop": ({}, []),
    "SupCLR's colours": (
        {"jitter": (0.4, 0.4, 0.4, 0.1), "jitter_chance": 0.8, "grey_chance": 0.2},
        [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8), T.RandomGrayscale(0.2)],
    ),
    "ImageNet's jitter": ({"jitter": (0.4, 0.4, 0.4, 0)}, [T.ColorJitter(0.4, 0.4, 0.4)]),
    "AutoAugment": ({"policy": "autoaugment"}, [T.AutoAugment()]),
    "RandAugment": ({"policy": "randaugment"}, [T.RandAugment()]),
}


def fastest(action, rounds):
    seconds = []
    for _ in range(rounds + 2):
        started = now()
        action()
        seconds.append(now() - started)
    return min(seconds)


def compare(settings, steps, size, count, rounds):
    pixels = torch.randint(256, (count, size, size, 3), dtype=torch.uint8)
    on_device, draws = pixels.to(DEVICE), Draws(torch.Generator(DEVICE), Shard(0, count, count))
    ours = Augmentation(augment="resized_crop").changed(settings)
    plain = T.Compose([T.RandomResizedCrop(size), T.RandomHorizontalFlip(), *steps, T.ToTensor()])
    theirs = fastest(
        lambda: torch.stack([plain(Image.fromarray(p)) for p in pixels.numpy()]).to(DEVICE), rounds
    )
    mine = fastest(lambda: ours.augmented(on_device, size, draws), rounds)
    return f"{count / mine:,.0f} ({theirs / mine:.1f}×)"


def run(folder, rounds):
    tune_for(DEVICE)
    print_header("Augmentation", "32 pixels, images/s", "224 pixels, images/s")
    for name, kind in KINDS.items():
        print_row(
            name, *(compare(*kind, size, count, rounds) for size, count in ((32, 512), (224, 128)))
        )
