import shutil
from unittest.mock import Mock

import pytest

from hctnet_ray.errors import InputError, StudyError
from hctnet_ray.files import write_text
from hctnet_ray.storage.lease import NAME
from hctnet_ray.storage.mirror import Mirror
from hctnet_ray.storage.remote import Remote, _connect, patiently
from hctnet_ray.study.output import Output


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()
    }


def test_mirrors_send_only_their_own_changes(s3):
    one, other = (Mirror(Remote.of(s3), purpose) for purpose in ("one", "other"))
    for name in ("kept", "a/gone", "a/changed", ".private"):
        write_text(one.folder / name, "old")
    one.push()
    other.pull()
    write_text(other.folder / "a/changed", "new")
    write_text(other.folder / "b/added ü", "new")
    other.push()
    (one.folder / "a/gone").unlink()
    one.push()
    other.pull()
    assert contents(other.folder) == {"kept": "old", "a/changed": "new", "b/added ü": "new"}


def test_a_run_is_not_finished_there_until_all_its_files_are(s3, monkeypatch):
    mirror, upload = Mirror(Remote.of(s3), "worker"), Remote.upload
    for name in ("run.json", "a", "test.parquet"):
        write_text(mirror.folder / name, "")

    def failing(remote, source):
        if source.name == "test.parquet":
            raise OSError("The connection broke")
        upload(remote, source)

    monkeypatch.setattr(Remote, "upload", failing)
    with pytest.raises(OSError, match="broke"):
        mirror.push()
    assert "run.json" not in mirror.remote.files()


def test_a_second_command_is_refused_from_this_machine_or_another(s3, tmp_path):
    with Output.at(s3).claimed():
        for cache in (None, tmp_path):
            with (
                pytest.raises(InputError, match="Another command is using s3:"),
                Output.at(s3, cache).claimed(),
            ):
                pass
    assert Remote.of(s3).files() == {}


def test_the_lease_of_a_dead_command_does_not_block(s3, monkeypatch):
    monkeypatch.setattr("hctnet_ray.storage.lease.MISSED_BEATS", 3)
    (Remote.of(s3) / NAME).write(b"a holder that writes no more")
    with Output.at(s3).claimed() as folder:
        write_text(folder / "study.json", "{}")
    assert list(Remote.of(s3).files()) == ["study.json"]


def test_a_command_that_lost_its_lease_writes_no_more(s3, monkeypatch):
    monkeypatch.setattr("hctnet_ray.storage.lease._Lease.renew", lambda lease: None)  # it is cut off
    with pytest.raises(StudyError, match="took over"), Output.at(s3).claimed():
        (Remote.of(s3) / NAME).write(b"its successor")
    assert (Remote.of(s3) / NAME).read() == b"its successor"


def test_a_study_deleted_from_the_bucket_does_not_come_back_from_its_mirror(s3):
    with Output.at(s3).claimed() as folder:
        write_text(folder / "study.json", "{}")
    (Remote.of(s3) / "study.json").delete()
    with Output.at(s3).claimed() as folder:
        assert contents(folder) == {}
    shutil.rmtree(folder)
    assert Remote.of(s3).files() == {}


@pytest.mark.parametrize(
    "typed", ["s3://bucket/a/b", "s3://bucket/a/b/", "S3://bucket//a/b", "s3:/bucket/a/b"]
)
def test_an_address_is_the_same_however_it_is_typed(typed):
    assert Remote.of(typed) == Remote.of("s3://bucket/a/b")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("gs://bucket/study", "gs:// addresses cannot be used"),
        ("s3://", "not an address"),
        ("s3://studies/../up", "not an address"),
        ("s3://me:hush@no-such-bucket/study", "Cannot use s3://no-such-bucket/study: .* bucket exists"),
        ("s3://me:hush@studies/study?colour=red", "may have options"),
    ],
)
def test_a_bad_address_is_explained_without_its_keys(s3, address, message):
    with pytest.raises(InputError, match=message) as caught, Output.at(address).claimed():
        pass
    assert "hush" not in str(caught.value)


def test_a_worker_uses_the_server_that_the_command_named(s3, monkeypatch):
    remote = Remote.of(s3) / "file"
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    _connect.cache_clear()
    remote.write(b"here")
    assert remote.read() == b"here"


def test_an_outage_is_sat_out_and_a_refusal_is_not(monkeypatch):
    monkeypatch.setattr("hctnet_ray.storage.remote.PAUSES_S", (0, 0, 0))
    work = Mock(side_effect=[OSError("AWS Error SLOW_DOWN"), OSError("AWS Error NETWORK_CONNECTION"), None])
    patiently(work)
    assert work.call_count == 3
    with pytest.raises(OSError, match="DENIED"):
        patiently(Mock(side_effect=[OSError("AWS Error ACCESS_DENIED"), None]))
