import io
import zipfile

import pytest

from megascale._common import archives, limits, remote
from megascale._common.errors import InputError
from tests.gcs import gcs  # noqa: F401

# ruff: noqa: F811


def test_lists_a_folder_or_one_object(gcs):
    gcs.put("run/a b [1].log", b"12345")
    gcs.put("run/deep/b.log", b"6")
    gcs.put("runner.log", b"not below run/")
    listed = remote.list_files("gs://bucket/run/")
    assert [(file.url, file.size) for file in listed] == [
        ("gs://bucket/run/a b [1].log", 5),
        ("gs://bucket/run/deep/b.log", 1),
    ]
    assert listed[0].mtime_ns > 0
    assert remote.list_files(listed[0].url) == listed[:1]
    assert [remote.open_remote(file.url).read() for file in listed] == [b"12345", b"6"]


def test_seeks_within_an_object(gcs):
    data = bytes(range(256)) * 12_000
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("a", data)
    with remote.open_remote(gcs.put("a.zip", packed.getvalue())) as stream:
        assert [(n, s.read()) for n, s in archives.members(stream, "a.zip")] == [("a", data)]


def test_retries_a_passing_failure(gcs):
    url = gcs.put("a", b"data")
    gcs.fail([503])
    assert remote.open_remote(url).read() == b"data"
    assert gcs.fail([]) == []


@pytest.mark.parametrize(
    ("status", "kind"),
    [(401, "no_credentials"), (403, "permission_denied"), (503, "remote_failure")],
)
def test_names_a_lasting_failure(gcs, monkeypatch, status, kind):
    monkeypatch.setattr(limits, "REMOTE_RETRY_S", 1)
    url = gcs.put("a", b"data")
    gcs.fail([status] * 100)
    with pytest.raises(InputError) as raised:
        remote.open_remote(url)
    assert (raised.value.kind, raised.value.file) == (kind, url)


@pytest.mark.parametrize("url", ["gs://bucket/absent", "gs://absent/a", "gs://"])
def test_names_a_missing_object(gcs, url):
    with pytest.raises(InputError) as raised:
        remote.list_files(url)
    assert raised.value.kind == "not_found"


def test_names_a_missing_key_file_before_any_request(monkeypatch, tmp_path):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    monkeypatch.setattr(remote, "_file_system", lambda *_: pytest.fail("it made a client"))
    with pytest.raises(InputError, match=r"key\.json.*gcloud auth application-default login"):
        remote.list_files("gs://bucket/a")
