"""Every page on a real Nova and a real Cinder."""

import pytest
import sqlalchemy as sa

from schedsvc.console.sources import LiveSource
from schedsvc.frontends import detection
from schedsvc.store import database
from tests.console.running import Console
from tests.lab.basics import wait_for, write_ini
from tests.lab.cinder.api import host as pool_of
from tests.lab.nova.cloud import PASSWORD
from tests.lab.nova.tenant import host


def await_record(console, resource):
    wait_for("the record", lambda: "attempts" in console.api(f"/decisions/{resource['id']}"), step=0.3)


def test_nova_beside_a_cinder_whose_database_is_missing(tenant, lab, browser, tmp_path):
    name, cloud = "test-<b>web</b>", tenant.cloud
    tenant.aggregate(["compute1", "compute2"], disks="nvme")
    flavor = tenant.flavor({"aggregate_instance_extra_specs:disks": "nvme"})
    placed = tenant.boot(name=name, flavorRef=flavor)
    refused = tenant.refused(flavorRef=tenant.flavor({"aggregate_instance_extra_specs:disks": "nmve"}))
    cinder = {
        "DEFAULT": {"enabled_backends": "a"},
        "database": {"connection": f"sqlite:///{tmp_path}/gone.db"},
    }
    files = (cloud.scheduler_conf, write_ini(tmp_path / "cinder.conf", cinder))
    console = Console(lab, *(f"--config-file={path}" for path in files), "--refresh", 5)
    await_record(console, refused)
    wait_for("the refusal", lambda: "nmve" in str(console.api("/overview")["services"]), step=0.5)

    text = browser.open(console.url)
    assert ("4 hosts" in text, "Cinder's pools cannot be read: there is no database at" in text) == (
        True,
        True,
    )
    assert "No schedsvc daemon" not in text
    assert "Did you mean 'nvme'?" in browser.open(f"{console.url}/decisions/{refused['id']}")
    assert "The search is incomplete. Cinder:" in browser.submit(q=name)
    assert f"Placed on {host(placed)}" in browser.follow(placed["id"])
    assert "aggregate key missing (disks)" in browser.submit(host="compute4")
    assert refused["id"] in browser.submit(q=placed["tenant_id"])
    browser.open(f"{console.url}/hosts")
    assert placed["id"] in browser.follow(host(placed))
    other = {"compute1": "compute2", "compute2": "compute1"}[host(placed)]
    assert f"{host(placed)} {other}" in browser.follow("Preview a drain")
    assert placed["flavor"]["original_name"] in browser.open(f"{console.url}/capacity")
    browser.open(f"{console.url}/what-if")
    assert "1 of 1 would fit" in browser.submit(flavor=placed["flavor"]["original_name"])
    assert (host(tenant.show(placed)), PASSWORD in console.process.log()) == (host(placed), False)


def test_cinder(cinder_cloud, lab, browser):
    api = cinder_cloud.api
    placed = api.volume(volume_type=api.volume_type(tier="ssd"), name="console volume")
    refused = api.volume(volume_type=api.volume_type(tier="sdd"))
    console = Console(lab, "--config-file", cinder_cloud.conf("tools"), "--refresh", 5).await_fleets()
    await_record(console, refused)
    wait_for("the refusal", lambda: "sdd" in str(console.api("/overview")["services"]), step=0.5)

    assert "What Cinder refused" in browser.open(console.url)
    assert "Did you mean 'ssd'?" in browser.follow("wanted 'sdd'")
    browser.submit(q="console volume")
    browser.follow(placed["id"])
    assert "capability mismatch (tier)" in browser.submit(host="lab@thin#slow")
    browser.open(f"{console.url}/hosts")
    assert placed["id"] in browser.follow(pool_of(placed))
    assert "cannot move" in browser.follow("Preview a drain")
    assert "tier-ssd" in browser.open(f"{console.url}/capacity")
    browser.open(f"{console.url}/what-if")
    assert f"Would be placed on {pool_of(placed)}" in browser.submit(volume_type="tier-ssd", size=1)
    cinder_cloud.delete([placed, refused])


def test_its_database_sessions_cannot_write(database_url, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_process_only_reads", type(database._process_only_reads)())
    conf = write_ini(tmp_path / "cinder.conf", {"database": {"connection": database_url}})
    with (engine := sa.create_engine(database_url)).begin() as db:
        db.execute(sa.text("CREATE TABLE volumes (id INTEGER)"))
    engine.dispose()
    source = LiveSource.of([f"--config-file={conf}"], "cinder")
    inspector = detection.open_inspector(source.argv, source.service)
    with inspector.connection() as db, pytest.raises(sa.exc.DBAPIError, match=r"(?i)read.?only"):
        db.execute(sa.text("INSERT INTO volumes VALUES (1)"))


def test_files_are_grouped_by_service(tmp_path):
    files = {
        "first.conf": {"api_database": {"connection": "sqlite://"}},
        "packing.conf": {"schedsvc": {"compute_weighers": "PackingWeigher"}},
        "second.conf": {"DEFAULT": {"enabled_backends": "a"}, "database": {"connection": "sqlite://"}},
        "more.conf": {"DEFAULT": {"debug": True}},
    }
    flags = [f"--config-file={write_ini(tmp_path / name, sections)}" for name, sections in files.items()]
    assert detection.split_by_service(flags) == [flags[:2], flags[2:]]
