"""`try` and `snapshot` on a real Nova."""

import json

import sqlalchemy as sa

from schedsvc.nova.db.cells import Cell
from schedsvc.nova.inspector import servers
from tests.lab.basics import write_ini
from tests.lab.nova.cloud import CELL_OF
from tests.lab.nova.tenant import host


def test_a_zone_that_does_not_exist_is_refused(tenant, schedsvc):
    tenant.aggregate(["compute2"], availability_zone="az-b")
    asked = ("--config-file", tenant.cloud.scheduler_conf, "--flavor", tenant.small, "--zone")
    assert schedsvc("try", *asked, "az-b", "--json").json["passing"] == ["compute2"]
    for command in ("try", "snapshot"):
        refused = schedsvc(command, *asked, "az-bb")
        assert refused.status == 2
        assert "no availability zone is named 'az-bb'; did you mean az-b?" in refused.err


def test_a_snapshot_has_each_servers_image_properties_as_nova_reads_them(tenant, schedsvc):
    server = tenant.boot(imageRef=tenant.image(vmware_ostype="debian", hw_boot_menu="yes", licence="site"))
    snapshot = json.loads(schedsvc("snapshot", "--config-file", tenant.cloud.scheduler_conf).out)
    ((name, listed),) = [(h["host"], each) for h in snapshot["hosts"] for each in h["instances"]]
    assert (name, listed["uuid"]) == (host(server), server["id"])
    assert listed["image_properties"] == {"os_distro": "debian", "hw_boot_menu": True}


def test_a_snapshot_says_which_cell_it_lacks_and_never_shows_one_as_empty(
    tenant, schedsvc, tmp_path, monkeypatch
):
    path = tmp_path / "now.json"
    impatient = write_ini(tmp_path / "impatient.conf", {"schedsvc": {"cell_timeout": 4}})
    argv = ("snapshot", "--config-file", tenant.cloud.scheduler_conf, "--config-file", impatient, "-o", path)
    read = Cell._read

    def fail(_db):
        raise sa.exc.OperationalError("SELECT", {}, OSError("gone"))

    def break_cell2(only=None):
        def reading(cell, work):
            return read(
                cell, fail if cell.name == "cell2" and only in (None, getattr(work, "func", work)) else work
            )

        monkeypatch.setattr(Cell, "_read", reading)

    break_cell2(only=servers._page)
    refused = schedsvc(*argv)
    assert (refused.status, path.exists()) == (2, False)
    assert "cannot read the database of cell cell2" in refused.err
    break_cell2()
    assert "lacks the hosts of cell cell2" in schedsvc(*argv).err
    (run,) = schedsvc("simulate", path, "--flavor", tenant.small, "--count", 1, "--json").json["runs"]
    assert {CELL_OF[each["name"]] for each in run["hosts"]} == {1}
    assert run["caveats"] == ["The snapshot lacks the hosts of cell cell2, which did not answer."]
