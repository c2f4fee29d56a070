"""LoRot as it is usually written: float32, a DataLoader, and one image at a time.

It shares no code with raysweep, so the tests also use it as a reference.
"""

import random

import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

PAD_CROP = transforms.Compose(
    [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
)


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if stride > 1 else None

    def forward(self, x):
        activated = F.relu(self.bn1(x))
        out = self.conv2(F.relu(self.bn2(self.conv1(activated))))
        out += self.shortcut(activated) if self.shortcut else x
        return out


def preact_resnet18():
    layers = [nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.BatchNorm2d(64), nn.ReLU()]
    for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512)):
        layers += [Block(inputs, outputs, outputs // inputs), Block(outputs, outputs, 1)]
    return nn.Sequential(*layers)


class Pictures(Dataset):
    def __init__(self, images, transform):
        self.pixels, self.labels = images.pixels.read(images.rows), images.labels
        self.transform = transform

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        return self.transform(Image.fromarray(self.pixels[row])), self.labels[row]


def loader(dataset, batch_size, device, **options):
    # On a CPU the network already has every core, and loader processes only slow it down.
    on_gpu = {"num_workers": 4, "pin_memory": True, "persistent_workers": True}
    return DataLoader(dataset, batch_size, **options, **on_gpu if device.type == "cuda" else {})


class PlainLoRot:
    def __init__(self, data, device, variant, weight=0.1):
        self.device, self.variant, self.weight = device, variant, weight
        self.backbone = preact_resnet18()
        self.classifier = nn.Linear(512, len(data.classes))
        self.pretext = nn.Linear(512, 4 if variant == "i" else 16)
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
            targets = self.rotate_in_place(images) if self.weight else 0 * labels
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
