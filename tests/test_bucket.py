import io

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
