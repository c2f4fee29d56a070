"""What the names of files and folders say about splits."""

import re

_SPELLINGS = {
    "train": ("train", "training", "trainset", "trainval", "trn"),
    "val": (
        *("val", "valid", "validation", "validate", "valset", "crossval"),
        *("dev", "eval", "evaluation"),
    ),
    "test": ("test", "testing", "testset", "tst"),
}
SPLITS = {spelling: split for split, own in _SPELLINGS.items() for spelling in own}

# Words that tell no two parts of a dataset apart, as in `train_images` and `val_annotations`.
FILLERS = {
    *("image", "images", "img", "imgs", "data", "dataset", "set", "split", "kfold", "all"),
    *("list", "files", "label", "labels", "annotations", "classes", "metadata"),
}

SHARD = re.compile(r"([\w.]+)-\d{5}-of-\d{5}.*")  # how Hugging Face names a split's files


def words(name: str) -> list[str]:
    """`TrainImages_2017` has train, images and 2017."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def split_in(name: str) -> str:
    """The split in `test`, `photo_test_kfold` or `test-00000-of-00002`."""
    found = [SPLITS[word] for word in words(name) if word in SPLITS]
    return "" if not found or {"train", "test"} <= set(found) else found[0]


def rest_of(name: str) -> tuple[str, ...]:
    """The words of `name` besides its split and the fillers."""
    return tuple(word for word in words(name) if word not in SPLITS and word not in FILLERS)


def only_split_in(name: str) -> str:
    """The split in `Training Set` or `val2017`, but not in `test_tube`."""
    return split_in(name) if all(map(str.isdecimal, rest_of(name))) else ""
