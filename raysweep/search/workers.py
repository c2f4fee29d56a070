"""One job on several Ray Train workers, seen from outside as the same stream of progress."""

import os
import tempfile
import time
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysweep.data.library import Library
from raysweep.errors import Diverged, InputError, StoreError, WorkerLost
from raysweep.search.job import Job
from raysweep.store import Store
from raysweep.training.loop import SECONDS_BETWEEN_TICKS, Progress
from raysweep.world import World


def run_on_workers(
    job: Job, library: Library, store: Store, resources: Mapping[str, float]
) -> Generator[Progress, None, None]:
    """Closing the generator lets the workers leave by themselves, which frees their devices.

    Stopping a Train run from outside leaks them, and Train's own reports take two seconds each.
    """
    os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.2"
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    reports, answers = (
        Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here}) for _ in range(2)
    )
    with tempfile.TemporaryDirectory(prefix="raysweep-") as scratch, ThreadPoolExecutor(1) as pool:
        # torch's usual meeting point listens on every interface, which a private Ray must not.
        private = ray.util.get_node_ip_address() == "127.0.0.1"
        meeting = Path(scratch, "meeting").as_uri() if private else None
        work = _Work(job, library, store, reports, answers, meeting, int(resources["CPU"]))
        trainer = TorchTrainer(
            work.run,
            torch_config=_MeetByFile() if private else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=job.workers,
                use_gpu="GPU" in resources,
                resources_per_worker=dict(resources),
            ),
            run_config=ray.train.RunConfig(storage_path=scratch),
        )
        fit = pool.submit(trainer.fit)
        fit.add_done_callback(lambda _: reports.put(None))
        try:
            while report := reports.get():
                if isinstance(report, Exception):
                    raise report
                yield report
                if report.metrics:
                    answers.put(True)
            fit.result()
        except (ray.train.TrainingFailedError, ray.exceptions.RayError) as error:
            # When one worker dies the others fail too, so the first error says little of the cause.
            cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
            raise WorkerLost(f"a worker stopped: {str(cause).strip().splitlines()[-1]}") from error
        finally:
            with suppress(ray.exceptions.RayError):
                answers.put(False)


@dataclass(frozen=True)
class _Work:
    job: Job
    library: Library
    store: Store
    reports: Queue
    answers: Queue
    meeting: str | None
    threads: int

    def run(self) -> None:
        context = ray.train.get_context()
        world = World(get_device(), context.get_world_rank(), context.get_world_size())
        torch.set_num_threads(max(1, self.threads))
        if self.meeting:
            backend = "nccl" if world.device.type == "cuda" else "gloo"
            dist.init_process_group(backend, self.meeting, rank=world.rank, world_size=world.size)
        try:
            next_tick = 0.0
            for progress in self.job.run(self.library, self.store, world):
                if world.is_chief and (progress.metrics or time.monotonic() > next_tick):
                    self.reports.put(progress)
                    next_tick = time.monotonic() + SECONDS_BETWEEN_TICKS
                if progress.metrics and not world.chief_says(world.is_chief and self.answers.get()):
                    break
        except Diverged as error:  # every worker finds it at the same point
            if world.is_chief:
                self.reports.put(error)
        except (StoreError, InputError) as error:
            self.reports.put(error)
            raise
        if self.meeting:
            dist.destroy_process_group()


class _NoProcessGroup(Backend):
    share_cuda_visible_devices = True


class _MeetByFile(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _NoProcessGroup
