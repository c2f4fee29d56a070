"""A command as a Ray job, so that it outlives the laptop that started it."""

import shlex
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from raysweep.console import JOB_VARIABLE, RESULT_MARK, stderr
from raysweep.errors import InputError
from raysweep.provenance import code_version
from raysweep.usercode import users_modules

UNREACHABLE = (OSError, AuthenticationError)


class Jobs:
    def __init__(self, dashboard: str) -> None:
        self._client = JobSubmissionClient(dashboard)

    def running(self) -> dict[str, Any]:
        """Our unfinished jobs, by the name of their sweep."""
        jobs = (job for job in self._client.list_jobs() if not job.status.is_terminal())
        return {name: job for job in jobs if (name := (job.metadata or {}).get("raysweep"))}

    def run(self, name: str, arguments: Sequence[str], sweep_file: Path | None) -> int:
        """Start the command, or reattach to it. Shows its output, and returns its exit code."""
        command = shlex.join(["python", "-m", "raysweep", *arguments])
        if job := self.running().get(name):
            if job.entrypoint != command:
                raise InputError(
                    f"{name} is already running there with other options: {job.entrypoint}\n"
                    f"End it first with `raysweep stop {name}`."
                )
            stderr.print("It is already running there. Reattaching.")
            return self._follow(job.submission_id)
        with tempfile.TemporaryDirectory() as folder:
            for file in _travelling_files(sweep_file) if sweep_file else ():
                copy = Path(folder, file.relative_to(sweep_file.parent))  # type: ignore[union-attr]
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
            variables = {JOB_VARIABLE: code_version()["source"], "PYTHONUNBUFFERED": "1"}
            job_id = self._client.submit_job(
                entrypoint=command,
                submission_id=f"raysweep-{uuid.uuid4().hex[:8]}",
                runtime_env={"env_vars": variables}
                | ({"working_dir": folder} if sweep_file else {}),
                metadata={"raysweep": name},
            )
        return self._follow(job_id)

    def stop(self, name: str) -> None:
        job_id = self.running()[name].submission_id
        self._client.stop_job(job_id)
        while not self._client.get_job_status(job_id).is_terminal():
            time.sleep(0.5)

    def _follow(self, job_id: str) -> int:
        shown = 0
        while True:
            job = self._client.get_job_info(job_id)
            lines = self._client.get_job_logs(job_id).split("\n")[:-1]
            for line in lines[shown:]:
                if line.startswith(RESULT_MARK):
                    print(line.removeprefix(RESULT_MARK))
                elif not any(words in line for words in ("Runtime env is", "Running entrypoint")):
                    print(line, file=sys.stderr)
            shown = max(shown, len(lines))
            if job.status.is_terminal():
                return 0 if job.status == "SUCCEEDED" else job.driver_exit_code or 1
            time.sleep(1)


def _travelling_files(sweep_file: Path) -> set[Path]:
    """The sweep file, the modules and packages beside it, and any others that it has imported."""
    folder = sweep_file.parent
    packages = (
        file.parent for file in folder.glob("*/__init__.py") if file.parent.name != "raysweep"
    )
    return {
        sweep_file,
        *folder.glob("*.py"),
        *(file for package in packages for file in package.rglob("*.py")),
        *(Path(str(module.__file__)) for module in users_modules(folder)),
    }
