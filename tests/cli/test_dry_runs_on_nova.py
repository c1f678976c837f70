"""`try` and `snapshot` on a real Nova."""

import json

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
