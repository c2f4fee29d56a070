"""What one more trial adds to a whole command, in sweeps whose trials barely train."""

from benchmarks.common import command_seconds, write_noise

SPACES = {
    "Grid": "tune.grid_search([n / 1000 for n in range({trials})])",
    "Search": "tune.uniform(0, 1)",
}
SWEEP = """
from ray import tune
from raysweep import Sweep, recipes
settings = {{"data.source": "known", "data.ood": "unknown", "data.ood_val": "other"}}
settings |= {{"model.backbone": "tiny", "train.epochs": 2}}
sweep = Sweep(
    recipes.lorot_ood().set(settings),
    {{"lorot.weight": {space}}},
    maximize="val/auroc",
    trials={trials},
    seeds=1,
    prune_after=None,
)
"""


def run(folder):
    for name in ("known", "unknown", "other"):
        write_noise(folder / name / "train.parquet", 200, 32)

    def seconds(space, trials, command="many.py"):
        text = SWEEP.format(space=SPACES[space].format(trials=trials), trials=trials)
        (folder / "many.py").write_text(text)
        return command_seconds(folder, "raysweep", command, "--store", f"{space}{trials}")

    more = "One more up to 200, s", "One more up to 1,000, s"
    yield "Sweep", "20 trials, s", *more, "1,000 again, s", "Their `report`, s"
    for space in SPACES:
        few, some, many = (seconds(space, trials) for trials in (20, 200, 1000))
        each = f"{(some - few) / 180:.3f}", f"{(many - some) / 800:.3f}"
        after = (f"{seconds(space, 1000, command):.0f}" for command in ("many.py", "report"))
        yield space, f"{few:.0f}", *each, *after
