"""One whole trial of the LoRot paper on real data, for its time and its scores."""

from benchmarks.common import ON_GPU, now, print_header, print_row
from raysweep import recipes
from raysweep.data.library import Library
from raysweep.errors import MissingData
from raysweep.store import Store
from raysweep.trial import Trial
from raysweep.world import World


def run(folder, rounds):
    settings = {"data.val_fraction": 0, "data.ood_val": "none", "train.cuda_graph": ON_GPU}
    try:
        trial = Trial.plan(recipes.lorot_ood().set(settings), Library())
    except MissingData as error:
        print(f"\nThe full trial needs data under RAYSWEEP_DATA. {error}")
        return
    store, started = Store(folder / "store"), now()
    for _ in trial.run_stage(0, store, World()):
        pass
    metrics = store.result(trial.id).metrics
    names = ("test/accuracy", "ood/svhn/auroc", "ood/cifar100/auroc")
    print_header("LoRot-I, 100 epochs", "Seconds", *names)
    print_row("raysweep", f"{now() - started:.0f}", *(f"{metrics[name]:.1f}" for name in names))
    print_row("the authors' log, at λ = 0.5", "", 94.5, 94.3, 90.0)
