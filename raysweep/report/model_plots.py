"""The papers' figures that look inside trained networks. They need the weights and the data."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.data.augment import centre_crop
from raysweep.data.splits import ImageSet
from raysweep.evaluation.inference import Inference
from raysweep.models.network import CLASSIFIER, Network
from raysweep.report.style import BLUE, ORANGE, Plot, grouped_bars, panels, picture_grid
from raysweep.restore import Restored

PICTURES = 6
MOST_SCORED = 2000
MOST_EMBEDDED = 400


def model_plots(models: Mapping[str, Restored]) -> Iterator[Plot]:
    """`models` are the winner and then the baseline, on one seed and target."""
    first, *others = models.values()
    if first.trial.data.ood:
        yield _confidence(models)
        yield _tsne(models)
    if others and all(model.trial.stages[-1].classifies for model in models.values()):
        yield from _grad_cams(first, others[0])


def head_plot(model: Restored, name: str) -> Iterator[Plot]:
    """What the head of the task `name` draws, in the last stage that trained it."""
    for number, stage in reversed(list(enumerate(model.trial.stages))):
        for task in stage.pretext_tasks:
            if task.name == name:
                inference = model.stage(number)
                images = _pictures(_sample(stage.data.val or stage.data.train, PICTURES), inference)
                network = inference.network.eval()
                with torch.no_grad():
                    maps = network.backbone(images)
                    strips = task.illustrate_head(network.heads[task.head_name], images, maps)
                yield Plot(name, task.head_caption, picture_grid({"image": images} | strips))
                return


def grad_cam(network: Network, images: Tensor) -> Tensor:
    """Where the evidence for each predicted class is: [B, 1, H, W], scaled to [0, 1]."""
    backbone = network.eval().backbone
    tail: nn.Module
    # AlexNet's last activations come before its last pooling.
    if isinstance(backbone.layers, nn.Sequential) and isinstance(backbone.layers[-1], nn.MaxPool2d):
        activations, tail = backbone.layers[:-1](backbone.prepare(images)), backbone.layers[-1]
    else:
        activations, tail = backbone(images), nn.Identity()
    activations = activations.detach().requires_grad_()
    logits = network.heads[CLASSIFIER](backbone.embed(tail(activations)))
    (gradients,) = torch.autograd.grad(logits.amax(dim=1).sum(), activations)
    weights = gradients.mean(dim=(2, 3), keepdim=True)
    maps = (weights * activations.detach()).sum(dim=1, keepdim=True).relu()
    maps = F.interpolate(maps, images.shape[2:], mode="bilinear")
    maps -= maps.amin(dim=(2, 3), keepdim=True)
    return maps / maps.amax(dim=(2, 3), keepdim=True).clamp_min(1e-30)


def _confidence(models: Mapping[str, Restored]) -> Plot:
    series = {}
    for label, model in models.items():
        sets = {"test (known)": model.trial.data.test, **model.trial.data.ood}
        logits = (
            model.inference.logits(_sample(images, MOST_SCORED))
            for images in sets.values()
            if images
        )
        series[label] = [
            (100 * float(own.softmax(dim=1).amax(dim=1).mean()), 0.0) for own in logits
        ]
    figure, (axes,) = panels(1, size=(max(4.5, 1.2 * len(sets)), 3))
    grouped_bars(axes, list(sets), series)
    axes.set(ylabel="mean confidence (%)", ylim=(0, 100))
    caption = (
        f"The mean largest softmax probability, on up to {MOST_SCORED:,} images of each set. "
        "Lower is better on OOD sets."
    )
    return Plot("confidence", caption, figure)


def _tsne(models: Mapping[str, Restored]) -> Plot:
    from sklearn.manifold import TSNE

    figure, grid = panels(len(models), size=(3.3, 3.4))
    for axes, (label, model) in zip(grid, models.items(), strict=True):
        inference, data = model.inference, model.trial.data
        name, ood = next(iter(data.ood.items()))
        known, unknown = (
            inference.gather(_sample(images, MOST_EMBEDDED), inference.vectors)
            for images in (data.test, ood)
            if images
        )
        vectors = torch.cat([known, unknown]).numpy()
        points = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), random_state=0).fit_transform(
            vectors
        )
        axes.scatter(*points[: len(known)].T, s=6, color=BLUE, linewidths=0, label="test (known)")
        axes.scatter(
            *points[len(known) :].T, s=10, color=ORANGE, marker="x", linewidths=0.6, label=name
        )
        axes.set(title=label, xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    figure.legend(
        *grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, markerscale=2
    )
    return Plot("tsne", "t-SNE of the features of known and unknown images.", figure)


def _grad_cams(winner: Restored, baseline: Restored) -> Iterator[Plot]:
    from matplotlib import colormaps

    test, theirs = winner.trial.data.test, baseline.trial.data.test
    has_maps = all(m.trial.stages[-1].site.backbone.is_convolutional for m in (winner, baseline))
    if not (test and theirs and test.fingerprint == theirs.fingerprint and has_maps):
        return
    test = _sample(test, MOST_SCORED)
    right, other = (
        model.inference.logits(test).argmax(dim=1).numpy() for model in (winner, baseline)
    )
    chosen = np.flatnonzero((right == test.labels) & (other != test.labels))[:PICTURES]
    if not len(chosen):
        return
    images = _pictures(test.take(chosen), winner.inference)
    strips = {"image": images}
    for label, model in (("winner", winner), ("baseline", baseline)):
        heat = colormaps["inferno"](grad_cam(model.inference.network, images)[:, 0].cpu().numpy())
        colours = torch.from_numpy(heat[..., :3]).permute(0, 3, 1, 2)
        strips[label] = 0.35 * images.cpu().mean(dim=1, keepdim=True) + 0.65 * colours
    classes = winner.trial.data.classes
    titles = [f"{classes[right[n]]}\nnot {classes[other[n]]}" for n in chosen]
    where = (
        f" from {test.domain_names[0]}"
        if test.domain_names[0] and len(test.domain_names) == 1
        else ""
    )
    caption = (
        f"Grad-CAM on the first test images{where} that the winner gets right and the baseline "
        "wrong. Brighter is more evidence for each one's own prediction."
    )
    yield Plot("grad_cam", caption, picture_grid(strips, titles))


def _sample(images: ImageSet, count: int) -> ImageSet:
    return images.take(np.linspace(0, len(images) - 1, min(count, len(images))).astype(int))


def _pictures(images: ImageSet, inference: Inference) -> Tensor:
    pixels = torch.from_numpy(images.pixels.read(images.rows))
    return centre_crop(pixels.to(inference.world.device), inference.size)
