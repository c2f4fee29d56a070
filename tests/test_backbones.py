import json

import pytest
import safetensors.torch
import torch

from raysweep.errors import InputError, MissingData
from raysweep.models import ModelSettings, hub, libraries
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
        ({"model.backbone": "facebook/dinov2-small"}, "=vit_small_patch14_dinov2.lvd142m"),
        ({"model.backbone": "microsoft/resnet-50"}, "=resnet50.a1_in1k"),
        ({"model.backbone": "someone/theirs"}, "write hf-hub:someone/theirs"),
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


def test_a_pretrained_torchvision_vit_loads_at_another_size(monkeypatch):
    from torchvision import models
    from torchvision.models import vision_transformer

    def shallow(**options):
        return build(**options | {"num_layers": 1, "hidden_dim": 24, "mlp_dim": 24})

    build = vision_transformer.VisionTransformer
    monkeypatch.setattr(vision_transformer, "VisionTransformer", shallow)
    theirs = models.vit_b_32().state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: theirs)
    model = ModelSettings(backbone="torchvision/vit_b_32", pretrained=True)
    backbone = model.build(64)
    backbone.load_state_dict(model.published_weights(64).fit_to(backbone))
    assert torch.equal(backbone.layers.conv_proj.weight, theirs["conv_proj.weight"])
    assert backbone(torch.rand(1, 3, 64, 64)).shape == (1, 24, 1, 1)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a model on a stand-in for the Hub."""

    def download(repo_id, filename, **options):
        if not (tmp_path / filename).exists():
            raise OSError("404")
        return str(tmp_path / filename)

    def publish(config, state):
        (tmp_path / "config.json").write_text(json.dumps(config))
        safetensors.torch.save_file(state, tmp_path / "model.safetensors")
        forget()

    def forget():
        hub.config.cache_clear()
        libraries.pretrained_weights.cache_clear()

    monkeypatch.setattr("timm.models._hub.hf_hub_download", download)
    yield publish
    forget()


def test_a_timm_model_on_the_hub_loads_whole_and_its_config_is_in_the_id(library, publish):
    import timm

    def stage():
        return Trial.plan(toy(QUICK | {"model.backbone": "hf-hub:lab/vit"}), library).stages[0]

    with pytest.raises(MissingData, match=r"config\.json of hf-hub:lab/vit"):
        stage()

    state = timm.create_model("test_vit", depth=2).state_dict()
    cfg = {"fixed_input_size": True, "mean": [0.25] * 3, "std": [0.5] * 3}
    config = {"architecture": "test_vit", "model_args": {"depth": 2}, "pretrained_cfg": cfg}
    publish(config, state)
    first = stage()
    first_id, loaded = first.id, first.start.fit_to(first.site.backbone)
    assert torch.equal(loaded["layers.blocks.1.mlp.fc1.weight"], state["blocks.1.mlp.fc1.weight"])
    assert first.site.backbone.mean.flatten().tolist() == [0.25] * 3

    publish(config | {"pretrained_cfg": cfg | {"mean": [0.5] * 3}}, state)
    assert stage().id != first_id

    publish(config, {key: tensor for key, tensor in state.items() if key != "norm.bias"})
    with pytest.raises(InputError, match=r"norm\.bias is missing"):
        stage()


def test_a_transformers_model_on_the_hub_is_refused_with_timms_copy(publish):
    publish({"architectures": ["Dinov2Model"], "model_type": "dinov2"}, {})
    with pytest.raises(InputError, match=r"not in timm's format.*=vit_small_patch14_dinov2"):
        libraries.resolve("hf-hub:facebook/dinov2-small")


def test_timms_own_repositories_need_no_look_up():
    assert libraries.resolve("hf-hub:timm/resnet18.a1_in1k") == "timm/resnet18.a1_in1k"


def test_each_model_has_its_own_normalisation():
    assert libraries.build("timm/vit_tiny_patch16_224", 32).mean.flatten().tolist() == [0.5] * 3
