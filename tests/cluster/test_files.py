"""The cluster files, against Ray's validation and a mock of AWS."""

import shutil
import tomllib
from pathlib import Path

import boto3
import pytest
import yaml
from moto import mock_aws
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.sdk import bootstrap_config

from raysweep.cli.where import Where
from raysweep.search import tuning
from raysweep.search.devices import Devices
from raysweep.search.roster import Roster
from tests.simulation import agenda_for

CHECKOUT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def new_user(tmp_path, monkeypatch):
    for name in ("cluster.yaml", "cluster-lab.yaml"):
        shutil.copy(CHECKOUT / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "TMPDIR", "RAYSWEEP_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("MOTO_IAM_LOAD_MANAGED_POLICIES", "true")


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-lab.yaml"])
def test_ray_accepts_the_file_and_it_exposes_nothing(name):
    config = prepare_config(yaml.safe_load(Path(name).read_text()))
    validate_config(config)
    commands = " ".join(
        " ".join(lines) for key, lines in config.items() if key.endswith("_commands")
    )
    assert "0.0.0.0" not in commands and "ray-wheels" not in commands and "auth_mode" not in config


def test_someone_who_never_ran_ray_up_causes_no_cloud_call(monkeypatch):
    monkeypatch.setattr(
        "botocore.client.BaseClient._make_api_call", lambda *_: pytest.fail("called")
    )
    assert Where.choose(None, None, look_around=True) == Where()
    assert not list(Path().glob("ray/*"))


@mock_aws
def test_the_aws_file_from_bootstrap_to_down(monkeypatch):
    config = yaml.safe_load(Path("cluster.yaml").read_text())
    region = config["provider"]["region"]
    boto3.client("cloudformation", region).create_stack(
        StackName="raysweep",
        TemplateBody=(CHECKOUT / "cluster/aws.yaml").read_text(),
        Parameters=[{"ParameterKey": "Bucket", "ParameterValue": "my-bucket"}],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    profiles = boto3.client("iam").list_instance_profiles()["InstanceProfiles"]
    kinds = config["available_node_types"]
    wanted = {kind["node_config"]["IamInstanceProfile"]["Name"] for kind in kinds.values()}
    assert {profile["InstanceProfileName"] for profile in profiles} == wanted

    resolved, ec2 = bootstrap_config(config), boto3.client("ec2", region)
    groups = resolved["available_node_types"]["head"]["node_config"]["SecurityGroupIds"]
    (group,) = ec2.describe_security_groups(GroupIds=groups)["SecurityGroups"]
    assert [rule["FromPort"] for rule in group["IpPermissions"] if rule["IpRanges"]] == [22]

    monkeypatch.setattr("raysweep.search.devices.head_config", lambda: resolved)
    monkeypatch.setattr("ray.cluster_resources", dict)
    assert (str(Devices.of_cluster()), Devices.of_cluster(scaled_up=False).count) == ("4 GPUs", 0)

    tags = {"ray-cluster-name": "raysweep", "ray-node-type": "head"}
    (head,) = ec2.run_instances(
        ImageId=ec2.describe_images()["Images"][0]["ImageId"],
        MinCount=1,
        MaxCount=1,
        TagSpecifications=[
            {"ResourceType": "instance", "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}
        ],
    )["Instances"]
    assert Where.choose(None, None, look_around=True).cluster.head == head["PublicIpAddress"]
    assert (
        Where.choose("local", None, look_around=True)
        == Where.choose(None, None, look_around=False)
        == Where()
    )
    ec2.terminate_instances(InstanceIds=[head["InstanceId"]])
    assert Where.choose(None, None, look_around=True) == Where()


def test_the_pins_satisfy_every_dependency():
    lines = (CHECKOUT / "cluster/constraints.txt").read_text().lower().replace("_", "-").split()
    pins = dict(line.split("==") for line in lines)
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    for needed in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["aws"]
    ):
        assert needed.name == "faiss-cpu" or pins[needed.name] in needed.specifier


def test_a_cluster_that_scales_up_says_what_it_awaits(library, store, monkeypatch, capsys):
    monkeypatch.setattr(tuning, "SECONDS_BETWEEN_LOOKS", -1)
    monkeypatch.setattr("ray.cluster_resources", lambda: {"GPU": 1})
    agenda = agenda_for(library, store, {}, seeds=3)
    dispatcher = tuning._Dispatcher(Roster(agenda, 1, 4), Devices(16, 4, 0, on_cluster=True))
    assert [bool(dispatcher.suggest(str(n))) for n in range(5)] == [True] * 3 + [False] * 2
    assert capsys.readouterr().err == "Waiting for the cluster to add 2 GPUs.\n"
