"""Imports point one way, and the light commands stay light."""

import ast
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "raysweep"
TOP_DOWN = [
    "__main__",
    "__init__",
    "cli",
    "api",
    "report",
    "search",
    "tracking",
    "leaderboard",
    "classifier",
    "restore",
    "trial",
    "chain",
    "leaks",
    "recipes",
    "config",
    "training",
    "evaluation",
    "objectives",
    "tasks",
    "models",
    "data",
    "store",
    "world",
    "files",
    "ports",
    "environment",
    "provenance",
    "fingerprint",
    "extensions",
    "usercode",
    "settings",
    "hashing",
    "console",
    "errors",
]
HOMES = {
    "ray": {"search"},
    "optuna": {"search", "report", "api"},
    "mlflow": {"tracking"},
    "pydantic": set(),
    "unittest": set(),
}


def imports():
    for file in PACKAGE.glob("**/*.py"):
        layer = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    module = getattr(node, "module", None)
                    yield layer, (f"{module}.{alias.name}" if module else alias.name).split(".")


def test_imports_point_down():
    for layer, (package, *inside) in imports():
        if package == "raysweep":
            assert TOP_DOWN.index(inside[0]) >= TOP_DOWN.index(layer), (layer, inside)
        assert layer in HOMES.get(package, {layer}), (layer, package)


def test_the_leaderboard_imports_nothing_heavy():
    code = "import sys, raysweep.cli, raysweep.cli.output; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "ray", "mlflow", "optuna", "scipy", "sklearn"}.intersection(loaded)
