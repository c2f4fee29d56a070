"""`ray up` for real, on two hosts in network namespaces, with a local S3 server as the store."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import TOY

CHECKOUT = Path(__file__).parents[2]
TOOLS = ("unshare", "ip", "rsync", "ssh", "/usr/sbin/sshd")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() != 0 or not all(map(shutil.which, TOOLS)), reason=f"needs root and {TOOLS}"
    ),
]

EVERYWHERE = {
    "AWS_ENDPOINT_URL": "http://10.77.0.1:9000",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "not-for-the-logs",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
WIDE = """
from beside import Flip
from raysweep import Sweep, recipes
sweep = Sweep(recipes.lorot_ood().set({"train.tasks": "flip"}), seeds=1)
"""
BESIDE = """
from torch import nn
from raysweep import Task
class Flip(Task):
    name = "flip"
    def head(self, site):
        return nn.Linear(site.width, 3)
    def view(self, batch, draws):
        return batch.images.flip(2), batch.labels
"""


def make_host(folder):
    """A home in which the set-up script finds this environment already installed."""
    (ours := folder / "home/.raysweep").mkdir(parents=True)
    (folder / "tmp").mkdir()
    (ours / "venv").symlink_to(sys.prefix)
    shutil.copy(CHECKOUT / "cluster/constraints.txt", ours / "installed.txt")
    (folder / "home/ray_bootstrap_config.yaml").write_text("provider: {type: local}")


def make_laptop(folder, key):
    for name in ("cluster", "sweeps"):
        shutil.copytree(CHECKOUT / name, folder / name)
    config = yaml.safe_load((CHECKOUT / "cluster-lab.yaml").read_text())
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(key)}
    places = {"store": "s3://results/runs", "data": "s3://results/data"}
    config["provider"] |= {"head_ip": "10.77.0.2", "worker_ips": ["10.77.0.3"], "raysweep": places}
    (folder / "cluster.yaml").write_text(yaml.safe_dump(config))
    (folder / "mine").mkdir()
    (folder / "mine/wide.py").write_text(WIDE)
    (folder / "mine/beside.py").write_text(BESIDE)


def test_ray_up_then_the_sweep(tmp_path, root):
    for name in ("key", "host_key"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True
        )
    on_hosts = EVERYWHERE | {"TMPDIR": "/mnt/tmp"}
    (tmp_path / "sshd_config").write_text(
        f"HostKey {tmp_path}/host_key\nAuthorizedKeysFile {tmp_path}/key.pub\nStrictModes no\n"
        "PidFile none\nUsePAM no\nSetEnv " + " ".join(f"{k}={v}" for k, v in on_hosts.items())
    )
    for name in ("host2", "host3", "laptop"):
        make_host(tmp_path / name)
    make_laptop(tmp_path / "checkout", tmp_path / "key")
    (tmp_path / "laptop/home/ray_bootstrap_config.yaml").unlink()

    laptop = {"HOME": f"{tmp_path}/laptop/home", "TMPDIR": f"{tmp_path}/laptop/tmp"}
    laptop |= {"PATH": os.environ["PATH"] + ":/usr/sbin", "PYTHONPATH": str(CHECKOUT)}
    script = [
        sys.executable,
        "-m",
        "tests.cluster.laptop",
        root,
        *(f"{k}={v}" for k, v in TOY.items()),
    ]
    # On a machine with many cores, three workers must still need both hosts.
    two_cores = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))]
    done = subprocess.run(
        [*two_cores, "bash", Path(__file__).with_name("lab.sh"), tmp_path, *script],
        cwd=tmp_path / "checkout",
        env=EVERYWHERE | laptop,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    logs = tmp_path.glob("host*/tmp/ray/session_2*/logs/job-driver-*.log")
    texts = [log.read_text() for log in logs]
    assert texts and not any(EVERYWHERE["AWS_SECRET_ACCESS_KEY"] in text for text in texts)
