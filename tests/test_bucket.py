import io
import sys

import boto3
import pytest
from moto.server import ThreadedMotoServer
from pyarrow.fs import LocalFileSystem

from raysweep.files import Bucket


def test_an_object_replaced_during_a_read_is_read_whole(tmp_path):
    record = tmp_path / "record"
    record.write_bytes(b"short")

    class ReplacedAfterItsSizeIsRead:
        get_file_info = LocalFileSystem().get_file_info

        def open_input_stream(self, path, compression):
            size = record.stat().st_size
            record.write_bytes(b"a longer record")
            return io.BytesIO(record.read_bytes()[:size])

    bucket = Bucket("s3://results")
    bucket._connection = ReplacedAfterItsSizeIsRead(), str(tmp_path)
    assert bucket.read("record") == b"a longer record"


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "RAYSWEEP_CACHE": str(tmp_path),
    }.items():
        monkeypatch.setenv(name, value)
    boto3.Session().client("s3").create_bucket(Bucket="results")
    yield Bucket(f"s3://results/{tmp_path.name}")
    server.stop()


@pytest.mark.slow
def test_a_signal_during_a_write_leaves_the_old_object(bucket):
    def interrupt_once_open(frame, event, function):
        if event == "line" and "file" in frame.f_locals:
            raise KeyboardInterrupt
        return interrupt_once_open if frame.f_code is Bucket.write.__code__ else None

    bucket.write("sweeps/record", b"old")
    sys.settrace(interrupt_once_open)
    with pytest.raises(KeyboardInterrupt):
        bucket.write("sweeps/record", b"new")
    sys.settrace(None)
    assert bucket.read("sweeps/record") == b"old" and len(bucket.list("sweeps")) == 1


@pytest.mark.slow
def test_a_datasets_copy_follows_the_bucket_and_fetches_only_what_changed(bucket):
    for name in ("same", "edited", "gone"):
        bucket.write(f"photos/cat/{name}", b"old")
    inode = (bucket.copy_here("photos") / "photos/cat/same").stat().st_ino
    bucket.write("photos/cat/edited", b"newer")
    bucket.delete("photos/cat/gone")
    folder = bucket.copy_here("photos") / "photos/cat"
    assert {f.name: f.read_bytes() for f in folder.iterdir()} == {
        "same": b"old",
        "edited": b"newer",
    }
    assert (folder / "same").stat().st_ino == inode
