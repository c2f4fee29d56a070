"""The example notebook in a real kernel, and what people do next: edit a cell, and interrupt."""

import os
import signal
import threading
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import raysweep
from tests.support import wait_for

EXAMPLE = Path(__file__).parents[1] / "examples/quickstart.ipynb"


@pytest.mark.slow
def test_the_example_then_an_edit_and_an_interruption(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLE.parents[1]))
    notebook = nbformat.read(EXAMPLE, 4)
    client = NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}})

    def execute(source):
        notebook.cells.append(nbformat.v4.new_code_cell(source))
        outputs = client.execute_cell(notebook.cells[-1], len(notebook.cells) - 1).outputs
        return {own.get("name", "value"): own.get("text") or own["data"] for own in outputs}

    def interrupt_after_a_trial():
        wait_for(lambda: len(list(tmp_path.glob("runs/trials/*.json"))) > finished)
        os.kill(kernel, signal.SIGINT)

    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    with client.setup_kernel():
        shown = list(map(execute, cells))
        assert "finished" in shown[2]["stderr"] and "<table>" in shown[2]["value"]["text/html"]
        first = raysweep.load("digits", tmp_path / "runs")
        assert first.best.metrics["test/accuracy"] > 85

        one_trial = "print(raysweep.run_trial(config.set({'train.epochs': 1})).id)"
        before = execute(one_trial)["stdout"]
        execute(cells[1].replace("flip(3)", "flip(axis)") + "\naxis = 2")
        edited = execute(one_trial)["stdout"]
        execute("axis = 3")
        assert len({before, edited, execute(one_trial)["stdout"]}) == 3

        finished = len(list(tmp_path.glob("runs/trials/*.json")))
        kernel = int(execute("import os; print(os.getpid())")["stdout"])
        threading.Thread(target=interrupt_after_a_trial, daemon=True).start()
        execute(cells[2].replace("trials=4", "trials=500"))
        counts = execute("print(*result.trials().status.unique())")["stdout"].split()
        assert "finished" in counts and "running" not in counts
