import torch
import torch.nn.functional as F
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop

from raysweep.data.augment import centre_crop, pad_crop, resized_crop
from tests.support import draws


def test_pad_crop_gives_every_shift_and_flip_of_the_padded_image_and_nothing_else():
    pixels = torch.randint(1, 256, (1, 32, 32, 3), dtype=torch.uint8)
    padded = F.pad(pixels[0].permute(2, 0, 1) / 255, (4, 4, 4, 4))
    crops = [padded[:, y : y + 32, x : x + 32] for y in range(9) for x in range(9)]
    expected = {crop.numpy().tobytes() for one in crops for crop in (one, one.flip(2))}
    images = pad_crop(pixels.expand(2000, -1, -1, -1), 32, draws(2000))
    assert {image.numpy().tobytes() for image in images} == expected
    assert images.is_contiguous(memory_format=torch.channels_last)


def test_resized_crop_draws_boxes_like_torchvision():
    side, count = 256, 1500
    ramp = torch.arange(side, dtype=torch.uint8)
    pixels = torch.stack(
        [ramp.expand(side, side), ramp[:, None].expand(side, side), ramp.expand(side, side)], 2
    )
    crops = 255 * torch.cat(
        [
            resized_crop(pixels.expand(100, -1, -1, -1), 8, draws(100, seed), 0.08)
            for seed in range(count // 100)
        ]
    )
    widths = (crops[:, 0, 0, -1] - crops[:, 0, 0, 0]) * 8 / 7
    heights = (crops[:, 1, -1, 0] - crops[:, 1, 0, 0]) * 8 / 7
    tops = crops[:, 1].mean(dim=(1, 2)) + 0.5 - heights / 2

    torch.manual_seed(0)
    draw = RandomResizedCrop.get_params
    boxes = torch.tensor(
        [draw(torch.empty(3, side, side), (0.08, 1), (3 / 4, 4 / 3)) for _ in range(count)]
    )
    for ours, theirs in ((tops, boxes[:, 0]), (heights, boxes[:, 2]), (widths.abs(), boxes[:, 3])):
        assert ks_2samp(ours, theirs).statistic < 0.06
    assert 0.45 < (widths < 0).float().mean() < 0.55


def test_centre_crop():
    pixels = torch.arange(16, dtype=torch.uint8).view(1, 4, 4, 1).expand(1, 4, 4, 3)
    assert (255 * centre_crop(pixels, 2))[0, 0].round().tolist() == [[5, 6], [9, 10]]
