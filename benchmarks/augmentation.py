"""Augmentation alone, on whole batches, beside torchvision on one PIL image at a time."""

import torch
from PIL import Image
from torchvision import transforms as T

from benchmarks.common import DEVICE, now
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


def fastest(action):
    seconds = []
    for _ in range(5):
        started = now()
        action()
        seconds.append(now() - started)
    return min(seconds)


def compare(settings, steps, size, count):
    pixels = torch.randint(256, (count, size, size, 3), dtype=torch.uint8)
    on_device, draws = pixels.to(DEVICE), Draws(torch.Generator(DEVICE), Shard.whole(count))
    ours = Augmentation(augment="resized_crop").changed(settings)
    plain = T.Compose([T.RandomResizedCrop(size), T.RandomHorizontalFlip(), *steps, T.ToTensor()])
    theirs = fastest(
        lambda: torch.stack([plain(Image.fromarray(p)) for p in pixels.numpy()]).to(DEVICE)
    )
    mine = fastest(lambda: ours.augmented(on_device, size, draws))
    return f"{count / mine:,.0f} ({theirs / mine:.1f}×)"


def run(folder):
    tune_for(DEVICE)
    yield "Augmentation", "32 pixels, images/s", "224 pixels, images/s"
    for name, kind in KINDS.items():
        yield name, compare(*kind, 32, 512), compare(*kind, 224, 128)
