"""LoRot as it is usually written: float32, a DataLoader, and one image at a time.

It does not use raysweep's augmentation, loop or evaluation, only its network definition.
"""

import random

import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from raysweep.models import BACKBONES

PAD_CROP = transforms.Compose(
    [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
)


class Pictures(Dataset):
    def __init__(self, images, transform):
        self.pixels, self.labels = images.pixels.read(images.rows), images.labels
        self.transform = transform

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        return self.transform(Image.fromarray(self.pixels[row])), self.labels[row]


def loader(dataset, batch_size, device, shuffle=False):
    # On a CPU the network already has every core, and loader processes only slow it down.
    workers = 4 if device.type == "cuda" else 0
    return DataLoader(dataset, batch_size, shuffle, num_workers=workers, pin_memory=workers > 0)


class PlainLoRot:
    def __init__(self, data, device, variant, weight=0.1, backbone="preact_resnet18"):
        self.device, self.variant, self.weight = device, variant, weight
        self.backbone = BACKBONES[backbone]()
        width = self.backbone(torch.zeros(2, 3, 32, 32)).shape[1]
        self.classifier = nn.Linear(width, len(data.classes))
        self.pretext = nn.Linear(width, 4 if variant == "i" else 16)
        self.model = nn.ModuleList([self.backbone, self.classifier, self.pretext]).to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-3, betas=(0.5, 0.999))
        self.batches = loader(Pictures(data.train, PAD_CROP), 64, device, shuffle=True)
        self.val, self.ood = (
            loader(Pictures(images, transforms.ToTensor()), 64, device)
            for images in (data.val, *data.ood_val.values())
        )

    def features(self, images):
        return self.backbone(images).mean(dim=(2, 3))

    def train_epoch(self):
        self.model.train()
        total = 0
        for images, labels in self.batches:
            images, labels = images.to(self.device), labels.to(self.device)
            targets = self.rotate_in_place(images)
            features = self.features(images)
            class_loss = F.cross_entropy(self.classifier(features), labels)
            if self.variant == "e":  # the authors' LoRot-E runs the backbone once for each head
                features = self.features(images)
            pretext_loss = F.cross_entropy(self.pretext(features), targets)
            self.optimizer.zero_grad()
            (class_loss + self.weight * pretext_loss).backward()
            self.optimizer.step()
            total += class_loss.item() + pretext_loss.item()
        return total / len(self.batches)

    def rotate_in_place(self, images):
        side = random.randint(2, 16) if self.variant == "i" else 16
        top, left = random.randint(0, 32 - side), random.randint(0, 32 - side)
        targets = [random.randrange(4 if self.variant == "i" else 16) for _ in images]
        for image, target in zip(images, targets, strict=True):
            if self.variant == "e":
                top, left = target // 8 * 16, target // 4 % 2 * 16
            square = image[:, top : top + side, left : left + side]
            square.copy_(torch.rot90(square.clone(), target % 4, (1, 2)))
        return torch.tensor(targets, device=self.device)

    @torch.no_grad()
    def validate(self):
        self.model.eval()
        known, unknown = (
            torch.cat([self.classifier(self.features(x.to(self.device))).cpu() for x, _ in batches])
            for batches in (self.val, self.ood)
        )
        scores = -torch.cat([known, unknown]).log_softmax(dim=1).mean(dim=1)
        auroc = roc_auc_score([1] * len(known) + [0] * len(unknown), scores)
        accuracy = (known.argmax(dim=1).numpy() == self.val.dataset.labels).mean()
        return {"val/accuracy": 100 * accuracy, "val/auroc": 100 * auroc}
