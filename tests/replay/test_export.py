"""`schedsvc history` on the tables of a real Nova and a real Cinder."""

import csv
import json

from tests.lab.basics import wait_for
from tests.lab.cinder.api import host as pool_of
from tests.lab.databases import sql
from tests.lab.nova.tenant import host


def exported(schedsvc, conf, path, *argv):
    assert schedsvc("history", "--config-file", conf, "-o", path, *argv).status == 0
    return list(csv.DictReader(path.read_text().splitlines()))


def test_nova(tenant, schedsvc, tmp_path):
    cloud, path, snapshot = tenant.cloud, tmp_path / "history.csv", tmp_path / "cloud.json"
    tenant.aggregate(["compute4"], availability_zone="north")
    flavor, hints = tenant.flavor({"hw:cpu_cores": "1"}, ram=768), tenant.group("anti-affinity")
    archived = tenant.boot(flavorRef=flavor, imageRef=tenant.image(hw_disk_bus="scsi"))
    tenant.delete_servers()
    archive = ("--config-file", cloud.conf, "db", "archive_deleted_rows", "--all-cells", "--until-complete")
    # Its exit status is 1 when it has archived something.
    command = ["sh", "-c", '"$0" "$@"; [ $? = 1 ]', cloud.env / "bin/nova-manage", *archive]
    # A run fails if a compute writes to a deleted server's metadata meanwhile, as its clean-up does.
    wait_for("the archiving", lambda: cloud.lab.run("archive", command) is not None, ignore=RuntimeError)
    in_shadow = "SELECT COUNT(*) FROM shadow_instances WHERE uuid = :id"
    assert sum(sql(cloud.db[cell], in_shadow, id=archived["id"])[0][0] for cell in ("cell1", "cell2")) == 1
    deleted = tenant.boot(hints=hints)
    tenant.delete_servers()
    running = tenant.boot(name="test-=1+1", availability_zone="north", hints=hints)
    refused = tenant.refused(flavorRef=tenant.flavor(ram=10_000_000))

    rows = exported(schedsvc, cloud.scheduler_conf, path, "--since", archived["created"])
    by_id = {row["id"]: row for row in rows}
    first, second, third, fourth = (by_id[each["id"]] for each in (archived, deleted, running, refused))
    assert (first["flavor"], first["memory_mb"]) == (archived["flavor"]["original_name"], "768")
    assert json.loads(first["extra_specs"]) == {"hw:cpu_cores": "1"}
    assert json.loads(first["image_properties"]) == {"hw_disk_bus": "scsi"}
    assert first["start"] == archived["created"].replace("T", " ").rstrip("Z") <= first["end"]
    assert (second["server_group"], second["group_policy"]) == (hints["group"], "anti-affinity")
    assert (second["outcome"], second["availability_zone"], second["end"] >= second["start"]) == (
        "placed",
        "",
        True,
    )
    assert (third["end"], third["host"], third["availability_zone"]) == ("", host(running), "north")
    assert (fourth["outcome"], fourth["host"], fourth["memory_mb"]) == ("refused", "", "10000000")

    assert schedsvc("snapshot", "--config-file", cloud.scheduler_conf, "-o", snapshot).status == 0
    for argv in ((), ("--anonymous",)):
        exported(schedsvc, cloud.scheduler_conf, path, "--since", archived["created"], *argv)
        assert schedsvc("simulate", snapshot, path, "--placements", tmp_path / "hosts.csv").status == 0
        hosts = [line.partition(",")[2] for line in (tmp_path / "hosts.csv").read_text().splitlines()[1:]]
        assert (hosts[rows.index(third)], hosts[rows.index(fourth)]) == ("compute4", "")
    private = (running["id"], running["tenant_id"], running["name"], hints["group"], "compute4")
    assert [word for word in private if word in path.read_text()] == []


def test_cinder(cinder_cloud, schedsvc, tmp_path):
    api, conf, path = cinder_cloud.api, cinder_cloud.conf("tools"), tmp_path / "history.csv"
    name = api.volume_type(tier="ssd", **{"vendor:password": "secret"})
    deleted, kept = api.volume(2, volume_type=name), api.volume(3, name="=1+1")
    refused = api.volume(101, availability_zone="az2")
    cinder_cloud.delete([deleted])
    wait_for("the delete", lambda: cinder_cloud.rows.all("volumes", id=deleted["id"])[0].deleted_at)

    rows = exported(schedsvc, conf, path, "--since", deleted["created_at"][:19])
    by_id = {row["id"]: row for row in rows}
    first, second, third = (by_id[each["id"]] for each in (deleted, kept, refused))
    assert (first["size"], first["volume_type"], first["extra_specs"]) == ("2", name, '{"tier":"ssd"}')
    assert (first["end"] >= first["start"], first["outcome"]) == (True, "placed")
    assert (second["end"], second["name"], second["host"]) == ("", "'=1+1", pool_of(kept))
    assert (third["outcome"], third["availability_zone"]) == ("refused", "az2")

    assert schedsvc("snapshot", "--config-file", conf, "-o", tmp_path / "cloud.json").status == 0
    assert schedsvc("simulate", tmp_path / "cloud.json", path, "--placements", tmp_path / "p.csv").status == 0
    hosts = [line.partition(",")[2] for line in (tmp_path / "p.csv").read_text().splitlines()[1:]]
    assert (hosts[rows.index(first)], hosts[rows.index(third)]) == (pool_of(deleted), "")
    cinder_cloud.delete([kept, refused])
