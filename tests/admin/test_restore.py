"""A restored platform and its original."""

import shutil
from copy import copy as clone

import pytest

from tests.admin.test_backup import WEIGHTS, live, new_platform
from tests.support.databases import on_sqlite
from tests.support.gateways import GatewayProcess, live_at, new_key
from tests.support.installation import Installation
from tests.support.quick_server import QuickServer
from tiltyard.admin import copying
from tiltyard.admin.backup import back_up
from tiltyard.admin.restore import restore
from tiltyard.artifacts.checkpoint import fetch, read_manifest
from tiltyard.pipeline.app_users import AppUser, forget
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.runtime.kubernetes import labels

pytestmark = on_sqlite


def beside(yard, home):
    return new_platform(home, artifact_store=yard.platform.settings.store_url)


def weights(platform, artifact):
    return (fetch(platform.store, artifact, platform.scratch.root) / "model.safetensors").read_bytes()


@pytest.mark.parametrize("with_artifacts", [True, False])
def test_a_copy_and_its_original_remove_nothing_of_each_others(yard, tmp_path, with_artifacts):
    shared = live(yard)
    back_up(yard.platform, tmp_path / "saved", with_artifacts=with_artifacts)
    newer = live(yard, quantization="none").record().artifact
    copy = clone(yard)
    copy.platform = beside(yard, tmp_path / "copy")
    assert restore(copy.platform, tmp_path / "saved").missing_artifacts == []
    only_in_copy = live(copy, quantization="q4").record().artifact

    artifact = shared.record().artifact
    yard.act(shared, "teardown")
    for platform in (copy.platform, yard.platform):
        Reconciler(platform, lambda run: False).repair()
    assert weights(yard.platform, newer) == weights(copy.platform, only_in_copy) == WEIGHTS
    assert weights(copy.platform, artifact) == WEIGHTS and read_manifest(yard.platform.store, artifact) is None
    # Servers and pods are found by their label, and removed by their name.
    ids = [platform.cluster.installation for platform in (yard.platform, copy.platform)]
    assert ids[0] != ids[1] and labels.object_name(ids[0], "server") != labels.object_name(ids[1], "server")


def test_each_copy_has_its_own_id_and_a_second_try_leaves_no_files(yard, tmp_path, monkeypatch):
    live(yard)
    back_up(yard.platform, tmp_path / "saved")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(copying, "load", lambda *_: 1 / 0)
        restore(beside(yard, tmp_path / "a"), tmp_path / "saved")
    ids = [restore(beside(yard, tmp_path / name), tmp_path / "saved").installation for name in "ab"]
    back_up(beside(yard, tmp_path / "a"), tmp_path / "again")
    ids += [restore(beside(yard, tmp_path / "c"), tmp_path / "again").installation, yard.platform.installation]
    assert sorted(ids) == sorted(path.name for path in (tmp_path / "artifacts").iterdir())


def test_after_a_loss_it_can_take_over_what_still_runs(yard, tmp_path):
    known = live(yard).record()
    back_up(yard.platform, tmp_path / "saved", with_artifacts=False)
    unknown = live(yard, quantization="none").record()
    heir = beside(yard, tmp_path / "heir")
    heir.servers = yard.platform.servers
    assert restore(heir, tmp_path / "saved", take_over=True).missing_artifacts == []
    Reconciler(heir, lambda run: False).repair()
    assert list(heir.servers.existing()) == [known.deployment_id]
    assert weights(heir, known.artifact) == WEIGHTS and read_manifest(yard.platform.store, unknown.artifact) is None


def test_the_command_applies_the_backups_settings_unless_it_is_refused(yard, tmp_path):
    live(yard)
    (tmp_path / "tiltyard.toml").write_text(settings := 'keep_top = 50\nartifact_store = "kept"\n')
    back_up(yard.platform, tmp_path / "saved")
    (shutil.copytree(tmp_path / "saved", tmp_path / "damaged") / "records.db").write_bytes(b"rot")
    new = Installation(tmp_path / "new")
    assert "damaged" in new("restore", tmp_path / "damaged", code=2)["error"]
    assert not (new.home / "tiltyard.toml").exists()
    restored = new("restore", tmp_path / "saved")
    assert (new.home / "tiltyard.toml").read_text() == settings
    assert (new.home / "kept" / restored["installation"] / restored["artifacts"][0]).is_dir()


def test_a_copy_can_forget_the_originals_users(yard, tmp_path):
    with QuickServer().running() as server, GatewayProcess(yard.platform, new_key(yard)) as gateway:
        gateway.answerer(live_at(yard, f"{server.url}/a"), user="ann")
        gateway.stop()
    back_up(yard.platform, tmp_path / "saved")
    restore(copy := new_platform(tmp_path / "copy"), tmp_path / "saved")
    assert forget(copy, AppUser(user="ann")) == 1
