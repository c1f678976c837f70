"""Runs shadows beside the real nova-scheduler."""

import re

import pytest

from tests.lab.basics import HOST
from tests.lab.nova import specs
from tests.lab.nova.services import OURS
from tests.lab.nova.tenant import host
from tests.shadow.shadow_process import ShadowProcess, check_wrote_nothing, relays


@pytest.fixture
def cloud(nova_cloud, tenant):
    yield nova_cloud
    for name, process in nova_cloud.lab.processes.items():
        if name.startswith("shadow"):
            process.kill()


def test_a_shadow_explains_every_difference_unless_misconfigured_and_writes_nothing(
    cloud, tenant, mariadb, rabbitmq
):
    servers = (mariadb.host, mariadb.port), (rabbitmq.host, rabbitmq.port), (HOST, cloud.ports["placement"])
    with relays(*servers) as (database, broker, placement):
        via_relays = {
            "DEFAULT": {"transport_url": broker.in_place_of_target(cloud.mq[1])},
            "api_database": {"connection": database.in_place_of_target(cloud.db["api"])},
            "database": {"connection": database.in_place_of_target(cloud.db["cell1"])},
            "placement": {"endpoint_override": placement.in_place_of_target(cloud.url("placement"))},
        }
        stacking = {"filter_scheduler": {"ram_weight_multiplier": -(10**6)}}
        right = ShadowProcess(cloud.lab, "shadow", OURS, cloud.options(), via_relays)
        wrong = ShadowProcess(cloud.lab, "shadow-wrong", OURS, cloud.options(), stacking)
        cloud.start_scheduler(argv=[cloud.env / "bin/nova-scheduler"])
        right.ready(), wrong.ready()

        first = tenant.boot(availability_zone="nova:compute1")
        second = tenant.boot()
        comparison = wrong.about(second["id"])
        assert (comparison["verdict"], comparison["stock"], comparison["ours"]) == (
            "unknown",
            host(second),
            "compute1",
        )
        assert comparison["detail"].startswith("RAMWeigher scores our choice")

        group = tenant.group("anti-affinity")
        spread = tenant.boot_many(4, hints=group)
        refused = [tenant.refused(hints=group), tenant.refused(flavorRef=tenant.flavor(vcpus=5000))]
        tenant.act(first, "VERIFY_RESIZE", migrate=None)
        moved = tenant.act(first, "ACTIVE", confirmResize=None)
        tenant.act(first, "ACTIVE", rebuild={"imageRef": tenant.image()})
        for _ in range(6):
            tenant.submit(name="test-burst")
        burst = tenant.settled("name=^test-burst", 6)

        for server in (second, *spread, *burst):
            assert right.about(server["id"])["stock"] == host(server)
        for server in refused:
            assert [right.about(server["id"])[key] for key in ("verdict", "stock")] == ["agreed", None]
        assert [(line["operation"], line["stock"]) for line in right.comparisons(first["id"])] == [
            ("boot", "compute1"),
            ("move", host(moved)),
            ("rebuild", host(moved)),
        ]
        assert (right.unexplained(), right.verdicts()["not_compared"], right.process.stop()) == ([], 0, 0)
        check_wrote_nothing(database, broker)
        assert set(re.findall(rb"([A-Z]+) /\S* HTTP/1.1", b"\n".join(placement.sent))) == {b"GET"}
    assert not re.search(f"gAAAAA|{specs.TOKEN}", right.file.read_text() + right.process.log())
