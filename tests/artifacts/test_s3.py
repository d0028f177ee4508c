"""What only S3 can do or get wrong. A stub gives the answers that SeaweedFS cannot be made to give."""

import os
from dataclasses import replace

import pytest
from botocore.stub import Stubber

from tests.support.services import S3Server
from tests.support.waiting import free_port
from tiltyard.artifacts.s3 import PART_BYTES, S3Store
from tiltyard.errors import TiltyardError, TransientError


def unreachable(region="us-east-1"):
    return S3Server(f"http://127.0.0.1:{free_port()}", "key", "secret").client(region, retries={"max_attempts": 0})


def stubbed(region="us-east-1"):
    stub = Stubber(unreachable(region))
    stub.activate()
    return S3Store("s3://bucket/root", stub.client), stub


def address(store, key):
    bucket, _, root = store.url.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": f"{root}/{key}"}


@pytest.fixture
def as_user(s3_server, s3_store):
    return lambda user, url=s3_store.url: S3Store(url, replace(s3_server, access_key=user).client())


def test_an_absent_bucket_is_empty_until_it_is_created(s3_server):
    store = S3Store("s3://created/", s3_server.client())
    store.delete("a")
    assert (store.read("a/b"), list(store.files("a"))) == (None, [])
    store.prepare()
    store.write("a/b", b"x")
    assert s3_server.client().head_object(Bucket="created", Key="a/b")["ContentLength"] == 1


@pytest.mark.parametrize(
    ("region", "place"),
    [("us-east-1", {}), ("eu-west-1", {"CreateBucketConfiguration": {"LocationConstraint": "eu-west-1"}})],
)
def test_the_bucket_is_created_in_the_clients_region_even_in_a_race(region, place):
    store, stub = stubbed(region)
    stub.add_client_error("list_objects_v2", "NoSuchBucket")
    stub.add_client_error("create_bucket", "BucketAlreadyOwnedByYou", expected_params={"Bucket": "bucket", **place})
    store.prepare()
    stub.assert_no_pending_responses()


def test_a_large_file_travels_in_parts(s3_server, s3_store, tmp_path):
    content = os.urandom(2 * PART_BYTES + 1)
    (tmp_path / "up").write_bytes(content)
    s3_store.upload(tmp_path / "up", "a/large")
    assert s3_server.client().head_object(**address(s3_store, "a/large"))["ETag"].endswith('-3"')
    s3_store.download("a/large", tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == content


def test_deleting_aborts_unfinished_uploads_below_the_prefix_only(s3_server, s3_store):
    client = s3_server.client()
    for key in ("m-v1/shard", "m-v10/shard"):
        client.create_multipart_upload(**address(s3_store, key))
    s3_store.delete("m-v1")
    root = address(s3_store, "")
    left = client.list_multipart_uploads(Bucket=root["Bucket"], Prefix=root["Key"])["Uploads"]
    assert [upload["Key"] for upload in left] == [address(s3_store, "m-v10/shard")["Key"]]


def test_a_role_confined_to_its_prefix_can_do_everything(as_user, tmp_path):
    with pytest.raises(TiltyardError, match="s3:ListBucket"):
        as_user("confined", "s3://artifacts").prepare()
    store = as_user("confined")
    store.prepare()
    (tmp_path / "up").write_bytes(b"x")
    store.upload(tmp_path / "up", "a/file")
    assert (store.read("a/file"), store.read("a/absent")) == (b"x", None)
    store.delete("a")
    assert list(store.files("a")) == []


@pytest.mark.parametrize(
    ("user", "act", "permission"),
    [
        ("reader", lambda store, path: store.write("a/file", b""), "PutObject"),
        ("reader", lambda store, path: store.upload(path, "a/file"), "PutObject"),
        ("reader", lambda store, path: store.delete("a"), "DeleteObject"),
        ("lister", lambda store, path: store.read("a/file"), "GetObject"),
        ("lister", lambda store, path: store.download("a/file", path), "GetObject"),
    ],
)
def test_a_denial_names_the_permission(s3_store, as_user, tmp_path, user, act, permission):
    s3_store.write("a/file", b"kept")
    (tmp_path / "file").write_bytes(b"other")
    with pytest.raises(TiltyardError, match=f"needs the permission s3:{permission}") as raised:
        act(as_user(user), tmp_path / "file")
    assert not isinstance(raised.value, TransientError)
    assert s3_store.read("a/file") == b"kept"


def test_a_role_that_cannot_create_the_bucket_is_told_so(as_user):
    with pytest.raises(TiltyardError, match="s3:CreateBucket"):
        as_user("reader", "s3://not-created/a").prepare()


def test_an_absent_key_that_is_denied_reads_as_absent(s3_store, as_user):
    s3_store.write("a/file-2", b"x")
    assert as_user("lister").read("a/file") is None


def test_an_unknown_access_key_is_named(as_user):
    with pytest.raises(TiltyardError, match="InvalidAccessKeyId"):
        as_user("stranger").read("a/file")


@pytest.mark.parametrize(("code", "error"), [("AccessDenied", "s3:DeleteObject"), ("InternalError", "S3 failed")])
def test_a_key_that_was_not_deleted_is_named(code, error):
    store, stub = stubbed()
    stub.add_client_error("list_multipart_uploads", "AccessDenied")
    stub.add_response("list_objects_v2", {"Contents": [{"Key": "root/a/stuck"}]})
    stub.add_client_error("delete_object", code)  # and no batch, which some services refuse
    with pytest.raises(TiltyardError, match=error) as raised:
        store.delete("a")
    assert "s3://bucket/root/a/stuck" in str(raised.value)
    assert isinstance(raised.value, TransientError) == (code == "InternalError")


@pytest.mark.parametrize(
    "act",
    [
        lambda store, path: store.prepare(),
        lambda store, path: store.read("a/b"),
        lambda store, path: store.write("a/b", b""),
        lambda store, path: store.upload(path, "a/b"),
        lambda store, path: store.download("a/b", path),
        lambda store, path: list(store.files("a")),
        lambda store, path: store.delete("a"),
    ],
)
def test_an_outage_is_transient(act, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TransientError, match="Could not connect"):
        act(S3Store("s3://bucket/root", unreachable()), tmp_path / "file")


def test_a_server_error_is_transient():
    store, stub = stubbed()
    stub.add_client_error("get_object", "BadGateway", http_status_code=502)
    with pytest.raises(TransientError, match="BadGateway"):
        store.read("a/b")
