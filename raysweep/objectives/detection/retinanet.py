"""RetinaNet (Lin et al., 2017): torchvision's head, anchors, losses and post-processing."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from raysweep.objectives.detection.base import Detector, Result, Scene, Sides, probe_levels
from raysweep.settings import Count
from raysweep.tasks.base import Features, Site


class RetinaNet(Detector):
    name = "retinanet"
    measure = "box"

    short_sides: Sides = (800,)
    test_side: Count = 800
    longest_side: Count = 1333

    def head(self, site: Site) -> nn.Module:
        from torchvision.models import detection
        from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelP6P7

        widths = [level.shape[1] for level in probe_levels(site)[1:]]
        pyramid = FeaturePyramidNetwork(
            widths, self.channels, LastLevelP6P7(widths[-1], self.channels)
        )
        pyramid.out_channels = self.channels
        return detection.RetinaNet(pyramid, site.classes, detections_per_img=100)

    def loss(self, head: Any, features: Features, targets: Any) -> dict[str, Tensor]:
        outputs, anchors, _ = _run(head, features.levels, targets)
        truth = [{"boxes": scene.boxes(), "labels": scene.labels} for scene in targets]
        losses = head.compute_loss(truth, outputs, anchors)
        return {"loss": losses["classification"] + losses["bbox_regression"], **losses}

    def detect(
        self, head: Any, levels: Sequence[Tensor], scenes: Sequence[Scene]
    ) -> list[list[Result]]:
        outputs, anchors, counts = _run(head, levels, scenes)
        found = head.postprocess_detections(
            {name: output.split(counts, dim=1) for name, output in outputs.items()},
            [own.split(counts) for own in anchors],
            [scene.size for scene in scenes],
        )
        results = []
        for scene, own in zip(scenes, found, strict=True):
            boxes = own["boxes"] / scene.scale
            boxes[:, 2:] -= boxes[:, :2]
            columns = zip(
                own["labels"].tolist(), own["scores"].tolist(), boxes.tolist(), strict=True
            )
            results.append(
                [{"label": label, "score": score, "bbox": box} for label, score, box in columns]
            )
        return results


def _run(
    head: Any, levels: Sequence[Tensor], scenes: Sequence[Scene]
) -> tuple[dict[str, Tensor], list[Tensor], list[int]]:
    """The head's outputs, each image's anchors, and how many anchors each level has."""
    from torchvision.models.detection.image_list import ImageList

    pyramid = list(head.backbone({str(n): level for n, level in enumerate(levels[1:])}).values())
    outputs = {name: output.float() for name, output in head.head(pyramid).items()}
    padded = torch.empty(len(scenes), 0, *(4 * side for side in levels[0].shape[2:]))
    # Anchors take these maps' type, and bf16 cannot hold their coordinates.
    grids = [level[:, :0].float() for level in pyramid]
    anchors = head.anchor_generator(ImageList(padded, [scene.size for scene in scenes]), grids)
    return outputs, anchors, [9 * grid.shape[2] * grid.shape[3] for grid in grids]
