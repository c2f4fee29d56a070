"""What the two detectors share: their inputs, and COCO's own evaluation."""

import copy
import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from raysweep.data.draws import Draws
from raysweep.data.splits import ImageSet
from raysweep.errors import InputError
from raysweep.models.backbone import IMAGENET
from raysweep.objectives.base import Objective
from raysweep.settings import Count, Rule
from raysweep.tasks.base import Batch, Encoder, Site

Result = dict[str, Any]  # one detection, as COCO's evaluator reads it
Sides = Annotated[tuple[Count, ...], Rule(bool, "at least one side")]


@dataclass(frozen=True)
class Scene:
    """One image as the network sees it, and its objects apart from crowds."""

    image: dict[str, Any]
    objects: list[dict[str, Any]]
    labels: Tensor
    size: tuple[int, int]  # height and width, without the batch's padding
    flipped: bool

    @property
    def scale(self) -> Tensor:
        """From the original's pixels to the network's, for x, y, x, y."""
        factors = [self.size[1] / self.image["width"], self.size[0] / self.image["height"]]
        return torch.tensor(factors * 2, device=self.labels.device)

    def boxes(self) -> Tensor:
        boxes = torch.tensor([own["bbox"] for own in self.objects], device=self.labels.device).view(
            -1, 4
        )
        boxes = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], dim=1) * self.scale
        if self.flipped:
            boxes[:, [0, 2]] = self.size[1] - boxes[:, [2, 0]]
        return boxes

    def masks(self) -> Tensor:
        from pycocotools import mask

        def decoded(outline: Any) -> np.ndarray:
            if isinstance(outline, dict) and isinstance(outline["counts"], list):
                outline = mask.frPyObjects(outline, self.image["height"], self.image["width"])
            elif isinstance(outline, list):
                outline = mask.merge(
                    mask.frPyObjects(outline, self.image["height"], self.image["width"])
                )
            return mask.decode(outline)

        if not self.objects:
            return torch.zeros(0, *self.size, device=self.labels.device)
        masks = torch.from_numpy(np.stack([decoded(own["segmentation"]) for own in self.objects]))
        masks = F.interpolate(
            masks.to(self.labels.device)[None].float(), self.size, mode="nearest-exact"
        )[0]
        return masks.flip(2) if self.flipped else masks


class Detector(Objective):
    """An objective on a feature pyramid. Shapes vary from step to step, unlike the others'."""

    needs_levels = True
    measure: ClassVar[str]  # "box" or "mask"

    short_sides: Sides  # one is drawn for each training image
    test_side: Count
    longest_side: Count
    channels: Annotated[int, Rule(lambda n: n > 0 and n % 32 == 0, "a multiple of 32")] = 256

    @property
    def head_name(self) -> str:
        return "detector"

    @property
    def metric_names(self) -> tuple[str, ...]:
        return f"{self.measure}_ap", f"{self.measure}_ap50"

    def check(self, site: Site) -> None:
        if not find_spec("pycocotools"):
            raise InputError(
                f'{self.name} needs the coco extra: pip install ".[coco]" in the checkout.'
            )
        if len(site.tasks) > 1:
            raise InputError(
                f"{self.name} trains alone. Put {site.tasks[1].name} in pretrain.tasks."
            )
        if [level.shape[-1] for level in probe_levels(site)] != [32, 16, 8, 4]:
            raise InputError(
                f"{self.name} needs a backbone with maps at strides 4 to 32, such as a ResNet."
            )

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Any]:
        sides = [self.short_sides[n] for n in draws.integers(len(self.short_sides)).tolist()]
        return self._scenes(batch, sides, (draws.uniform() < 0.5).tolist())

    def detect(
        self, head: Any, levels: Sequence[Tensor], scenes: Sequence[Scene]
    ) -> list[list[Result]]:
        """For each scene its detections, with `label`, `score` and a `bbox` or `segmentation`."""
        raise NotImplementedError

    def evaluate(self, head: Any, images: ImageSet, encoder: Encoder) -> dict[str, float]:
        def detections(batch: Batch) -> list[Result]:
            count = len(batch.images)
            inputs, scenes = self._scenes(batch, [self.test_side] * count, [False] * count)
            found = self.detect(head, encoder.levels(inputs), scenes)
            return [
                r | {"image_id": s.image["id"]}
                for s, own in zip(scenes, found, strict=True)
                for r in own
            ]

        own = [result for results in encoder.each(images, detections) for result in results]
        results = [result for results in encoder.world.from_each(own) for result in results]
        return average_precision(results, images, self.measure)

    def _scenes(
        self, batch: Batch, sides: Sequence[int], flips: Sequence[bool]
    ) -> tuple[Tensor, list[Scene]]:
        """The cached squares in their true shapes, padded with the mean to multiples of 32."""
        assert batch.source and batch.source.annotations
        annotations = batch.source.annotations
        labels = {category["id"]: n for n, category in enumerate(annotations.categories)}
        scenes = []
        for row, side, flip in zip(
            batch.source.rows[batch.positions.tolist()], sides, flips, strict=True
        ):
            image = annotations.images[row]
            shape = image["height"], image["width"]
            scale = min(side / min(shape), self.longest_side / max(shape))
            objects = [
                o for o in annotations.objects[row] if not o["iscrowd"] and min(o["bbox"][2:]) >= 1
            ]
            classes = batch.positions.new_tensor([labels[own["category_id"]] for own in objects])
            scenes.append(
                Scene(
                    image,
                    objects,
                    classes,
                    (round(shape[0] * scale), round(shape[1] * scale)),
                    flip,
                )
            )

        height, width = (
            -(-max(scene.size[axis] for scene in scenes) // 32) * 32 for axis in (0, 1)
        )
        inputs = (
            batch.images.new_tensor(IMAGENET[0]).view(3, 1, 1).repeat(len(scenes), 1, height, width)
        )
        for canvas, square, scene in zip(inputs, batch.images, scenes, strict=True):
            resized = F.interpolate(square[None], scene.size, mode="bilinear", antialias=True)[0]
            canvas[:, : scene.size[0], : scene.size[1]] = (
                resized.flip(2) if scene.flipped else resized
            )
        return inputs.contiguous(memory_format=torch.channels_last), scenes


@torch.no_grad()
def probe_levels(site: Site) -> list[Tensor]:
    return site.backbone.levels(torch.zeros(1, 3, 128, 128))


def average_precision(results: list[Result], images: ImageSet, measure: str) -> dict[str, float]:
    """AP over IoU 0.5 to 0.95, and at 0.5, in percent."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    annotations = images.annotations
    assert annotations
    figures = [0.0, 0.0]
    if results:
        for result in results:
            result["category_id"] = annotations.categories[result["label"]]["id"]
        truth = COCO()
        truth.dataset = {
            "info": {},
            "categories": annotations.categories,
            "images": [annotations.images[row] for row in images.rows],
            # The evaluator changes them.
            "annotations": copy.deepcopy(
                [own for row in images.rows for own in annotations.objects[row]]
            ),
        }
        with redirect_stdout(io.StringIO()):
            truth.createIndex()
            evaluator = COCOeval(
                truth, truth.loadRes(results), "bbox" if measure == "box" else "segm"
            )
            evaluator.evaluate()
            evaluator.accumulate()
            evaluator.summarize()
        figures = (100 * evaluator.stats[:2]).tolist()
    return {f"{measure}_ap": figures[0], f"{measure}_ap50": figures[1]}
