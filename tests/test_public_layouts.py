"""Small imitations of public datasets, laid out as they are downloaded."""

import json
import shutil

import pytest

from raysweep.data.library import Library
from raysweep.data.settings import DataSettings
from raysweep.errors import InputError
from tests.files import PETS, counts, images, in_classes, lines, put, read, splits_of, told


def test_food_101(tmp_path):
    rows = in_classes(tmp_path / "images", "{label}/{n}{label}.jpg")
    for split, own in (("train", "012"), ("test", "3")):
        ids = [name.removesuffix(".jpg") for name, _ in rows if name[4] in own]
        lines(tmp_path / f"meta/{split}.txt", *ids)
        put(tmp_path / f"meta/{split}.json", "{}")
    lines(tmp_path / "meta/classes.txt", *PETS)
    lines(tmp_path / "meta/labels.txt", *map(str.title, PETS))
    assert read(tmp_path, "label", "split") == {
        f"images/{name}": (pet, "test" if name[4] == "3" else "train") for name, pet in rows
    }


def test_oxford_pets(tmp_path):
    rows = {
        f"{pet}_{n}": f"{k + 1} {1 + k // 2} {1 + k % 2}"
        for k, pet in enumerate(PETS)
        for n in range(6)
    }
    images(tmp_path, (f"images/{name}.jpg" for name in rows))
    images(tmp_path, (f"annotations/trimaps/{name}.png" for name in rows))
    listed = [f"{name} {numbers}" for name, numbers in rows.items()]
    lines(tmp_path / "annotations/list.txt", "#Image CLASS-ID SPECIES BREED ID", *listed)
    lines(tmp_path / "annotations/trainval.txt", *listed[::2])
    lines(tmp_path / "annotations/test.txt", *listed[1::2])
    with pytest.raises(InputError, match=r"data\.label_column=2\n.*data\.label_column=3"):
        splits_of(tmp_path)
    assert read(tmp_path, "label", "split", "domain", label_column=2) == {
        f"images/{name}.jpg": (numbers[0], ("train", "test")[row % 2], "")
        for row, (name, numbers) in enumerate(rows.items())
    }


def test_ham10000(tmp_path):
    rows = [(f"HAM_{n // 2}", f"ISIC_{n:07}", ("nv", "mel", "bkl")[n // 2 % 3]) for n in range(24)]
    paths = [f"HAM10000_images_part_{1 + n // 12}/{row[1]}.jpg" for n, row in enumerate(rows)]
    header = "lesion_id,image_id,dx,dx_type,age,sex,localization"
    lines(
        images(tmp_path, paths) / "HAM10000_metadata.csv",
        header,
        *(",".join(row) + ",histo,55.0,male,back" for row in rows),
    )
    lines(tmp_path / "hmnist_8_8_L.csv", "pixel0000,pixel0001,label", "17,80,2", "3,5,1")
    assert read(tmp_path, "group", "label") == {
        path: (row[0], row[2]) for path, row in zip(paths, rows, strict=True)
    }


def test_gtsrb(tmp_path):
    header = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId"
    for number in range(3):
        folder = tmp_path / f"GTSRB/Final_Training/Images/{number:05}"
        names = [f"00000_{n:05}.ppm" for n in range(5)]
        images(tmp_path, (f"{folder.relative_to(tmp_path)}/{name}" for name in names))
        lines(folder / f"GT-{number:05}.csv", header, *(f"{n};8;8;1;1;7;7;{number}" for n in names))
    tested = [f"{n:05}.ppm" for n in range(6)]
    images(folder := tmp_path / "GTSRB/Final_Test/Images", tested)
    lines(folder / "GT-final_test.test.csv", header[:-8], *(f"{n};8;8;1;1;7;7" for n in tested))
    lines(
        tmp_path / "GT-final_test.csv",
        header,
        *(f"{n};8;8;1;1;7;7;{int(n[4]) % 3}" for n in tested),
    )
    assert counts(tmp_path, "split") == {"train": 15, "test": 6}
    assert sorted(counts(tmp_path, "label").values()) == [7, 7, 7]


def test_imagenette_with_its_noisy_labels(tmp_path):
    rows = [
        *in_classes(tmp_path, "train/{label}/{n}.JPEG", 9),
        *in_classes(tmp_path, "val/{label}/{n}.JPEG"),
    ]
    noisy = [
        f"{p},{pet},{pet if n % 9 else 'dog'},{p[0] == 'v'}" for n, (p, pet) in enumerate(rows)
    ]
    lines(tmp_path / "noisy_imagenette.csv", "path,noisy_labels_0,noisy_labels_5,is_valid", *noisy)
    assert read(tmp_path, "label", "split") == {p: (pet, p.split("/")[0]) for p, pet in rows}
    assert splits_of(tmp_path).classes == PETS
    assert read(tmp_path, label_column="noisy_labels_5")["train/cat/0.JPEG"] == "dog"


def test_waterbirds(tmp_path):
    rows = in_classes(tmp_path, "{label}/{label}_{n}.jpg", 6)
    listed = [
        f"{n + 1},{p},{int(pet == 'cat')},{n % 3},{n % 2},/o/ocean/{n}.jpg"
        for n, (p, pet) in enumerate(rows)
    ]
    lines(tmp_path / "metadata.csv", "img_id,img_filename,y,split,place,place_filename", *listed)
    with pytest.raises(InputError, match=r"reads 0, 1 and 2.*\n.*data\.split_column=split"):
        splits_of(tmp_path)
    with pytest.raises(InputError, match=r"data\.label_column=y"):
        splits_of(tmp_path, split_column="split")
    chosen = {"split_column": "split", "label_column": "y", "domain_column": "place"}
    assert read(tmp_path, "label", "split", "domain", **chosen)["cat/cat_1.jpg"] == (
        "1",
        "val",
        "1",
    )


def test_fgvc_aircraft(tmp_path):
    ids = [f"{n:07}" for n in range(18)]
    images(data := tmp_path / "data", (f"images/{name}.jpg" for name in ids))
    for number, split in enumerate(("train", "val", "test")):
        own = list(enumerate(ids))[6 * number : 6 * number + 6]
        lines(data / f"images_{split}.txt", *(name for _, name in own))
        lines(
            data / f"images_variant_{split}.txt",
            *(f"{i} Falcon {n % 3}00" if n % 3 else f"{i} A320" for n, i in own),
        )
        lines(
            data / f"images_family_{split}.txt",
            *(f"{i} {'Falcon' if n % 3 else 'Airbus A'}" for n, i in own),
        )
    variants = ",".join(f"data/images_variant_{split}.txt" for split in ("test", "train", "val"))
    with pytest.raises(InputError, match=f"--set data.table={variants}"):
        splits_of(tmp_path)
    assert counts(tmp_path, "label", table=variants) == {
        "A320": 6,
        "Falcon 100": 6,
        "Falcon 200": 6,
    }
    assert counts(tmp_path, "split", table="*variant*") == {"train": 6, "val": 6, "test": 6}


def test_intel_scenes(tmp_path):
    for split in ("seg_train", "seg_test"):
        in_classes(tmp_path, f"{split}/{split}/{{label}}/{{n}}.jpg")
    images(tmp_path, ["seg_pred/seg_pred/1.jpg"])
    assert counts(tmp_path, "split") == {"train": 12, "test": 12}
    assert counts(tmp_path, "domain") == {"": 24} and "seg_pred" in told(tmp_path)


def test_tiny_imagenet(tmp_path):
    expected = dict(in_classes(tmp_path, "train/{label}/images/{label}_{n}.JPEG"))
    for pet in PETS:
        lines(
            tmp_path / f"train/{pet}/{pet}_boxes.txt",
            *(f"{pet}_{n}.JPEG\t0\t{n % 2}\t7\t7" for n in range(4)),
        )
    images(
        tmp_path,
        (f"{split}/images/{split}_{n}.JPEG" for split in ("val", "test") for n in range(6)),
    )
    lines(
        tmp_path / "val/val_annotations.txt",
        *(f"val_{n}.JPEG\t{PETS[n % 3]}\t0\t{n % 2}\t7\t7" for n in range(6)),
    )
    lines(tmp_path / "wnids.txt", *PETS)
    assert read(tmp_path) == expected | {f"val/images/val_{n}.JPEG": PETS[n % 3] for n in range(6)}
    assert counts(tmp_path, "split") == {"train": 12, "val": 6}


@pytest.mark.parametrize(
    "header", ["image_id,label", "id_code,diagnosis", "Id,Category", "img,kind"]
)
@pytest.mark.parametrize("suffix", ["", ".jpg"])
def test_a_kaggle_competition(tmp_path, header, suffix):
    images(tmp_path, (f"{split}_images/{n}.jpg" for split in ("train", "test") for n in range(12)))
    lines(tmp_path / "train.csv", header, *(f"{n}{suffix},{n % 3}" for n in range(12)))
    lines(tmp_path / "test.csv", header.split(",")[0], *(f"{n}{suffix}" for n in range(12)))
    lines(tmp_path / "sample_submission.csv", header, *(f"{n}{suffix},0" for n in range(12)))
    lines(tmp_path / "label_map.csv", "number,name", *(f"{n},{pet}" for n, pet in enumerate(PETS)))
    assert read(tmp_path) == {f"train_images/{n}.jpg": str(n % 3) for n in range(12)}
    assert all(name in told(tmp_path) for name in ("test.csv", "sample_sub", "label_map.csv"))


def test_a_kaggle_download_of_archives_in_an_archive(tmp_path):
    for split in ("train", "test"):
        images(tmp_path / "loose", (f"{split}/{n}.jpg" for n in range(12)))
        shutil.make_archive(tmp_path / "inner" / split, "zip", tmp_path / "loose", split)
    lines(tmp_path / "inner/labels.csv", "id,breed", *(f"{n},{PETS[n % 3]}" for n in range(12)))
    (tmp_path / "inner/labels.csv").rename(tmp_path / "inner/train.csv")
    found = read(shutil.make_archive(tmp_path / "competition", "zip", tmp_path / "inner"))
    assert {"/".join(path.split("/")[-2:]): pet for path, pet in found.items()} == {
        f"train/{n}.jpg": PETS[n % 3] for n in range(12)
    }


def test_roboflow_classes(tmp_path):
    for split in ("train", "valid", "test"):
        images(tmp_path, (f"{split}/{n}.jpg" for n in range(4)))
        rows = ["0.jpg, 1, 0, 0", "1.jpg, 0, 1, 0", "2.jpg, 0, 1, 0", "3.jpg, 0, 0, 1"]
        lines(tmp_path / split / "_classes.csv", "filename, cat, dog, Unlabeled", *rows)
    assert counts(tmp_path, "label") == {"": 3, "cat": 3, "dog": 6}
    assert counts(tmp_path, "split") == {"train": 4, "val": 4, "test": 4}


def test_openood(tmp_path):
    lists = tmp_path / "benchmark_imglist/pets"
    for split in ("train", "val", "test"):
        rows = in_classes(tmp_path / "images_classic", f"pets/{split}/{{label}}/{{n}}.png")
        lines(lists / f"{split}_pets.txt", *(f"{p} {PETS.index(pet)}" for p, pet in rows))
    images(tmp_path / "images_classic", digits := [f"digits/test/{n}.png" for n in range(10)])
    ood = lines(lists / "test_digits.txt", *(f"{name} -1" for name in digits))
    rows = in_classes(tmp_path / "images_classic", "birds/test/{label}/{n}.png")
    lines(lists / "test_birds.txt", *(f"{path} {PETS.index(label)}" for path, label in rows))
    data = splits_of(lists, ood=ood)
    assert data.classes == PETS and data.train.domain_names == ("",)
    assert [len(own) for own in data.sets().values()] == [12, 12, 12, 10]


def test_pacs_with_its_lists_in_a_deep_folder_and_its_images_packed(tmp_path):
    lists = tmp_path / "pacs/PACS/Train val splits and h5py files pre-read"
    for domain in ("art_painting", "sketch"):
        rows = in_classes(tmp_path / "raw/kfold", domain + "/{label}/pic_{n}.jpg")
        listed = [f"{path} {PETS.index(pet) + 1}" for path, pet in rows]
        for name, part in (("train", listed[::2]), ("crossval", listed[1::2]), ("test", listed)):
            lines(lists / f"{domain}_{name}_kfold.txt", *part)
    shutil.make_archive(tmp_path / "pacs/PACS/Raw images/PACS", "zip", tmp_path / "raw")
    data = Library(tmp_path).splits(DataSettings(source="pacs", target=("sketch",)))
    assert (data.classes, len(data.train), len(data.val), len(data.test)) == (PETS, 6, 6, 12)


def test_vlcs_packed(tmp_path):
    for domain in ("CALTECH", "LABELME"):
        for split in ("train", "crossval", "test", "full"):
            in_classes(tmp_path / "raw", f"VLCS/{domain}/{split}/{{label}}/{{n}}.jpg")
    shutil.make_archive(tmp_path / "vlcs/VLCS", "gztar", tmp_path / "raw")
    data = Library(tmp_path).splits(DataSettings(source="vlcs", target=("labelme",)))
    assert (data.target, len(data.train), len(data.val), len(data.test)) == (
        ("LABELME",),
        12,
        12,
        36,
    )


def coco_json(names):
    listed = [{"id": n, "file_name": name} for n, name in enumerate(names)]
    return json.dumps({"images": listed, "annotations": [], "categories": []})


def test_coco_with_its_images_one_folder_down(tmp_path):
    for split in ("train2017", "val2017"):
        put(tmp_path / f"annotations/instances_{split}.json", coco_json(["1.jpg"]))
    with pytest.raises(InputError, match=r"no folder train2017 with its images\.$"):
        read(tmp_path)
    images(tmp_path, ["images/train2017/1.jpg", "images/val2017/1.jpg"])
    assert read(tmp_path, "split") == {
        "images/train2017/1.jpg": ("train",),
        "images/val2017/1.jpg": ("test",),
    }


def test_roboflow_coco(tmp_path):
    for split in ("train", "valid", "test"):
        put(
            images(tmp_path, [f"{split}/1.jpg"]) / split / "_annotations.coco.json",
            coco_json(["1.jpg"]),
        )
    assert counts(tmp_path, "split") == {"train": 1, "val": 1, "test": 1}
