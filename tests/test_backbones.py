import pytest
import torch

from raysweep.errors import InputError, MissingData
from raysweep.models import libraries
from raysweep.trial import Trial
from tests.support import CPU, run, toy

pytestmark = pytest.mark.slow

QUICK = {
    "data.size": 32,
    "data.limit": 10,
    "train.epochs": 1,
    "data.ood": "none",
    "data.ood_val": "none",
}


@pytest.mark.parametrize(
    ("backbone", "tasks"),
    [
        ("resnet18", "lorot+gabor"),
        ("timm/convnext_atto", "lorot+gabor"),
        ("tf_mobilenetv3_small_minimal_100", "gabor+rotation"),
        ("vit_tiny_patch16_224", "lorot+rotation"),
        ("swin_tiny_patch4_window7_224", "lorot"),
        ("torchvision/resnet18", "lorot+gabor"),
        ("torchvision/shufflenet_v2_x0_5", "gabor"),
        ("torchvision/squeezenet1_1", "lorot"),
        ("torchvision/googlenet", "lorot"),
        ("torchvision/swin_t", "lorot"),
    ],
)
def test_library_backbones_train(library, store, backbone, tasks):
    record = run(toy(QUICK | {"model.backbone": backbone, "train.tasks": tasks}), library, store)
    assert record.curves["train/loss"][0] > 0 and "test/accuracy" in record.metrics


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.tasks": "gabor"}, "gabor decodes a convolutional backbone"),
        ({"lorot.variant": "e", "lorot.pooling": "dense"}, "gives one vector"),
        ({"model.backbone": "resnet18.a9"}, "timm has no weights resnet18.a9.*a1_in1k"),
        ({"model.backbone": "torchvision/resnet19"}, "Did you mean 'torchvision/resnet1"),
    ],
)
def test_what_a_backbone_cannot_do_is_refused(library, changes, message):
    with pytest.raises(InputError, match=message):
        Trial.plan(toy(QUICK | {"model.backbone": "vit_tiny_patch16_224"} | changes), library)


def started(library, name):
    stage = Trial.plan(
        toy(QUICK | {"model.backbone": name, "model.pretrained": True}), library
    ).stages[0]
    backbone = stage.build_network(CPU.device).backbone.eval()
    backbone.load_state_dict(stage.start.fit_to(backbone))
    return backbone


def test_a_pretrained_timm_model_gives_timms_own_features(library):
    import timm

    try:
        ours = started(library, "timm/resnet18.a1_in1k")
    except MissingData:
        pytest.skip("needs the model in the Hugging Face cache, or a network")
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    images = torch.rand(2, 3, 32, 32)
    mean, std = (torch.tensor(theirs.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    torch.testing.assert_close(
        ours.embed(ours(images)), theirs((images - mean) / std), atol=1e-4, rtol=1e-4
    )


def test_a_pretrained_torchvision_model_loads_from_its_cache(library, tmp_path, monkeypatch):
    from torchvision import models

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (folder := tmp_path / "hub/checkpoints").mkdir(parents=True)
    theirs = models.resnet18()
    torch.save(theirs.state_dict(), folder / models.ResNet18_Weights.DEFAULT.url.rpartition("/")[2])
    assert torch.equal(
        started(library, "torchvision/resnet18").layers.conv1.weight, theirs.conv1.weight
    )


def test_each_model_has_its_own_normalisation():
    assert libraries.build("timm/vit_tiny_patch16_224", 32).mean.flatten().tolist() == [0.5] * 3
