"""PACS finetuning and the pretext tasks as they are usually written.

float32, and a DataLoader that decodes and augments each JPEG whenever it is used.
"""

import io
import math

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import Dataset, Subset
from torchvision import transforms as T

from benchmarks.plain_lorot import loader
from raysweep.tasks import deepcluster, gabor

NORMALISE = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
KERNELS = [gabor.kernel(eighths * math.pi / 8) for eighths in (0, 1, 2, 4, -1, -2, -4)]


class Jpegs(Dataset):
    def __init__(self, images, transform, task):
        self.files, self.labels = [], images.labels.copy()
        self.transform, self.task = transform, task
        for pixels in images.pixels.read(images.rows):
            Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
            self.files.append(file.getvalue())

    def __len__(self):
        return len(self.files)

    def __getitem__(self, row):
        image = T.functional.to_tensor(self.transform(Image.open(io.BytesIO(self.files[row]))))
        if self.task == "rotation":
            return torch.stack([NORMALISE(image).rot90(k, (1, 2)) for k in range(4)]), torch.arange(
                4
            )
        if self.task == "gabor":
            pixels = image.permute(1, 2, 0).numpy()
            filtered = np.max([cv2.filter2D(pixels, -1, k / k.sum()) for k in KERNELS], axis=0)
            edges = cv2.cvtColor(filtered.clip(0, 1) - pixels, cv2.COLOR_RGB2GRAY) > 0.1
            return NORMALISE(image), torch.tensor(edges[None]).float()
        return NORMALISE(image), self.labels[row]


class PlainStage:
    """Takes the stage's network as plain float32 modules, and nothing else from it."""

    def __init__(self, stage, device):
        self.task, self.device, size = stage.tasks[0].name, device, stage.data.size
        network = stage.build_network(device).to(memory_format=torch.contiguous_format)
        self.layers, self.sobel = network.backbone.layers, network.backbone.sobel
        (self.head,) = network.heads.values()
        self.model = nn.ModuleList([self.layers, self.head])
        schedule = stage.schedule
        self.optimizer = torch.optim.SGD(
            self.model.parameters(), schedule.lr, 0.9, weight_decay=schedule.weight_decay
        )
        self.batch_size = schedule.batch_size * len(stage.data.train.domain_names)
        crop = T.Compose(
            [T.RandomResizedCrop(size, (schedule.crop_area, 1)), T.RandomHorizontalFlip()]
        )
        self.train = Jpegs(stage.data.train, crop, self.task)
        self.clean = Jpegs(stage.data.train, T.CenterCrop(size), self.task)
        self.checked = [
            Jpegs(images, T.CenterCrop(size), self.task)
            for images in (stage.data.val, stage.data.test)
            if images
        ]

    def maps(self, images):
        images = images.to(self.device).view(-1, *images.shape[-3:])
        if self.sobel is not None:
            images = F.conv2d(images.mean(dim=1, keepdim=True), self.sobel, padding=1)
        return self.layers(images)

    def loss(self, images, targets):
        maps, targets = self.maps(images), targets.to(self.device)
        if self.task == "gabor":
            return F.binary_cross_entropy_with_logits(self.head(maps), targets)
        return F.cross_entropy(self.head(maps.flatten(1)), targets.flatten())

    def train_epoch(self):
        images = self.cluster() if self.task == "deepcluster" else self.train
        self.model.train()
        for batch in loader(images, self.batch_size, self.device, shuffle=True):
            self.optimizer.zero_grad()
            loss = self.loss(*batch)
            loss.backward()
            self.optimizer.step()
            loss.item()

    @torch.no_grad()
    def cluster(self):
        self.model.eval()
        batches = loader(self.clean, self.batch_size, self.device)
        features = torch.cat([self.head.hidden(self.maps(x).flatten(1)) for x, _ in batches])
        points = deepcluster.Whitening(features, 256)(features).cpu()
        self.train.labels = deepcluster.k_means(
            points, self.head.output.out_features, 0, False
        ).numpy()
        return Subset(
            self.train, deepcluster.sample_uniformly(self.train.labels, np.random.default_rng())
        )

    @torch.no_grad()
    def validate(self):
        self.model.eval()
        for images in self.checked if self.task != "deepcluster" else ():
            for batch in loader(images, 64, self.device):
                self.loss(*batch).item()
