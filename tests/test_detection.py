"""RetinaNet and SOLOv2."""

import json
import shutil

import pytest
import torch

from raysweep import recipes
from raysweep.data.library import Library
from raysweep.objectives.detection import solo
from raysweep.objectives.detection.base import average_precision
from raysweep.tasks.base import Batch
from raysweep.trial import Trial
from tests.support import draws, run

FEW = (86408, 562150, 173350)  # images with a few large objects


def test_solo_known_answers():
    assert sum(grid**2 for grid in solo.GRIDS) == 3872
    masks = torch.tensor([[[1, 1, 1, 0]], [[0, 1, 1, 1]], [[0, 1, 1, 1]]]).bool()
    scores = solo.matrix_nms(masks, torch.tensor([0, 0, 1]), torch.tensor([0.9, 0.8, 0.7]))
    assert scores.tolist() == pytest.approx([0.9, 0.485225, 0.7], abs=1e-6)


def test_an_object_goes_to_the_cells_around_its_centroid_in_the_levels_that_fit_it():
    masks = torch.zeros(1, 400, 400)
    masks[0, 105:125, 205:225] = 1
    assert solo.assign(torch.tensor([[205.0, 105, 225, 125]]), masks) == ([11 * 40 + 21], [0])
    cells, _ = solo.assign(torch.tensor([[0.0, 0, 400, 400]]), torch.ones(1, 400, 400))
    assert len(cells) == 18 and min(cells) >= 40**2 + 36**2 + 24**2


def coco(source, objective, changes=None):
    sides = {
        f"{objective}.{key}": side
        for key, side in (("short_sides", 96), ("test_side", 96), ("longest_side", 128))
    }
    small = {
        "data.source": source,
        "data.size": 128,
        "model.backbone": "torchvision/resnet18",
        "pretrain.recipe": "none",
        "pretrain.tasks": "none",
    }
    return recipes.coco_retinanet().set(
        {
            **small,
            "train.objective": objective,
            f"{objective}.channels": 32,
            **sides,
            **(changes or {}),
        }
    )


def test_the_ground_truth_scores_a_hundred_and_flips_move_boxes_with_masks(real_data):
    from pycocotools import mask

    stage = Trial.plan(coco("coco_tiny", "solov2"), Library(real_data)).stages[0]
    test, boxes, masks = stage.data.test, [], []
    labels = {category["id"]: n for n, category in enumerate(test.annotations.categories)}
    for row in test.rows:
        image = test.annotations.images[row]
        for own in (own for own in test.annotations.objects[row] if not own["iscrowd"]):
            result = {"image_id": image["id"], "label": labels[own["category_id"]], "score": 1}
            outline = mask.merge(
                mask.frPyObjects(own["segmentation"], image["height"], image["width"])
            )
            boxes.append(result | {"bbox": own["bbox"]})
            masks.append(result | {"segmentation": outline})
    assert average_precision(boxes, test, "box") == pytest.approx({"box_ap": 100, "box_ap50": 100})
    assert average_precision(masks, test, "mask") == pytest.approx(
        {"mask_ap": 100, "mask_ap50": 100}
    )

    _, scenes = stage.tasks[0].view(
        Batch(torch.rand(12, 3, 128, 128), None, torch.arange(12), None, test), draws(12)
    )
    assert {scene.flipped for scene in scenes} == {True, False}
    for scene in scenes:
        for (left, _, right, _), own in zip(scene.boxes().tolist(), scene.masks(), strict=True):
            assert all(left - 1 <= column <= right + 1 for column in own.nonzero()[:, 1].tolist())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "metric"), [("retinanet", "box_ap50"), ("solov2", "mask_ap50")]
)
def test_a_few_images_are_overfitted(real_data, tmp_path, store, objective, metric):
    content = json.loads((real_data / "coco_tiny/instances_train2017.json").read_text())
    content["images"] = [image for image in content["images"] if image["id"] in FEW]
    (folder := tmp_path / "few").mkdir()
    for split in ("train", "val"):
        shutil.copy(real_data / "coco_tiny/train.parquet", folder / f"{split}.parquet")
        (folder / f"instances_{split}2017.json").write_text(json.dumps(content))
    quick = {
        "train.optimizer": "adam",
        "train.lr": 5e-4 if objective == "retinanet" else 2e-3,
        "train.epochs": 200,
        "train.warmup": 0.1,
        "train.lr_drops": 0.85,
        "data.benchmark": True,  # so that it may train on its test images
    }
    unfrozen = {
        "train.frozen": "none",
        "train.freeze_bn": False,
        "train.weight_decay": 0,
        f"{objective}.channels": 64,
    }
    record = run(coco(folder, objective, quick | unfrozen), Library(), store)
    assert record.metrics[f"test/{metric}"] > 50


def test_the_backbone_is_the_imagenet_sweeps_own_trial(real_data):
    library = Library(real_data)
    small = {"data.limit": 20, "model.backbone": "torchvision/resnet18", "lorot.variant": "e"}
    alone = recipes.imagenet().set(small | {"data.source": "imagenette", "data.size": 32})
    pretrained = {
        "pretrain.recipe": "imagenet",
        "pretrain.tasks": "lorot",
        "pretrain.source": "imagenette",
        "pretrain.size": 32,
    }
    chained = Trial.plan(coco("coco_tiny", "retinanet", small | pretrained), library)
    assert chained.stages[0].id == Trial.plan(alone, library).stages[0].id
