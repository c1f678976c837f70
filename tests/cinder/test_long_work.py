"""A claim ends when its space shows in reports, however long the work goes on."""

import pytest

from schedsvc.cinder.frontend import review_claims
from tests.cinder.in_process import InProcessScheduler
from tests.lab.basics import wait_for
from tests.lab.cinder import messages
from tests.lab.cinder.messages import create_volume, on_snapshot, on_volume, report
from tests.lab.cinder.rows import Rows

HOME, POOL = "a@lvm#main", "b@san#main"
THIN = {"thin_provisioning_support": True, "max_over_subscription_ratio": 1}


def pool(used, **more):
    return messages.pool(free=1000 - used, total_capacity_gb=1000, provisioned_capacity_gb=used, **more)


@pytest.fixture(autouse=True)
def backend(scheduler):
    scheduler.backend("a@lvm", messages.pool(free=0, tier="hdd"))
    return scheduler.backend("b@san", pool(0, tier="ssd"))


def claimed_after_reports(scheduler, used, **more):
    for _ in range(3):
        scheduler.send(report("b@san", pool(used, tier="ssd", **more)))
    return scheduler.claimed()


def start_create(scheduler, backend, size=600, **spec):
    volume = scheduler.rows.new_volume(size)
    assert scheduler.send(create_volume(volume, **spec)).sent
    scheduler.rows.change("workers", {"resource_id": volume["id"]}, service_id=backend["id"])
    return volume


def start_move(scheduler, method, volume=None):
    status = "retyping" if method == "retype" else "available"
    volume = volume or scheduler.rows.volume(600, status, host=HOME, migration_status="starting")
    spec = {"migration_policy": "on-demand"}
    assert scheduler.send(on_volume(method, volume, specs={"tier": "ssd"}, spec=spec, backend=POOL)).sent
    scheduler.rows.change("volumes", {"id": volume["id"]}, migration_status="migrating")
    return volume


def add_target(rows, volume, status):
    return rows.volume(600, status, host=POOL, migration_status=f"target:{volume['id']}")


# In the next few the pool's figures do not move, as when a deletion hides the growth. Only the rows tell.


@pytest.mark.parametrize("method", ["migrate_volume", "retype"])
@pytest.mark.parametrize("status", ["available", "reserved", "in-use"])
def test_a_moves_claim_ends_once_its_target_volume_is_built(scheduler, rows, method, status):
    target = add_target(rows, start_move(scheduler, method), "creating")
    assert claimed_after_reports(scheduler, 0) == 600
    rows.change("volumes", {"id": target["id"]}, status=status)
    assert claimed_after_reports(scheduler, 0) == 0


def test_the_target_that_an_earlier_migration_left_behind_ends_no_claim(scheduler, rows):
    volume = rows.volume(600, host=HOME, migration_status="starting")
    add_target(rows, volume, "available")
    start_move(scheduler, "migrate_volume", volume)
    assert claimed_after_reports(scheduler, 0) == 600


def test_a_claim_ends_while_the_image_is_copied_unless_the_volume_is_still_to_grow(scheduler, rows, backend):
    start_create(scheduler, backend)
    rows.change("volumes", {}, status="downloading", size=2)
    assert claimed_after_reports(scheduler, 0) == 600
    rows.change("volumes", {}, size=600)
    assert claimed_after_reports(scheduler, 0) == 0


def test_a_claim_ends_while_a_backup_is_restored(scheduler, rows, backend):
    backup = rows.add("backups", status="restoring", restore_volume_id=messages.new_id())
    volume = start_create(scheduler, backend, backup_id=backup["id"])
    assert claimed_after_reports(scheduler, 0) == 600
    rows.change("backups", {}, restore_volume_id=volume["id"])
    assert claimed_after_reports(scheduler, 0) == 0


def start_snapshot(scheduler, backend):
    snapshot = scheduler.rows.add("snapshots", status="creating")
    assert scheduler.send(
        on_snapshot("create_snapshot", scheduler.rows.volume(600, host=POOL), snapshot)
    ).sent
    scheduler.rows.change("workers", {}, service_id=backend["id"])


def start_extend(scheduler, _):
    volume = scheduler.rows.volume(1, "extending", host=POOL)
    assert scheduler.send(on_volume("extend_volume", volume, new_size=601, reservations=[])).sent


def start_group_copy(scheduler, _):
    spec = messages.sized(600, group_id=scheduler.rows.add("groups", status="creating")["id"])
    assert scheduler.send(messages.call("validate_host_capacity", backend=POOL, request_spec=spec)).result


SILENT_WORK = {
    "clone": start_create,
    "snapshot": start_snapshot,
    "extend": start_extend,
    "group copy": start_group_copy,
    "migration by the array": lambda scheduler, _: start_move(scheduler, "migrate_volume"),
    "retype by the array": lambda scheduler, _: start_move(scheduler, "retype"),
}


@pytest.mark.parametrize("work", SILENT_WORK)
def test_work_of_which_the_rows_say_nothing_counts_once(scheduler, backend, work):
    SILENT_WORK[work](scheduler, backend)
    assert [claimed_after_reports(scheduler, used) for used in (0, 250, 600)] == [600, 350, 0]
    assert [scheduler.create(401), scheduler.create(400)] == [None, POOL]


def test_growth_that_other_work_could_explain_ends_no_claim(scheduler, rows, backend):
    start_create(scheduler, backend, 300)
    rows.built(start_create(scheduler, backend, 300))
    assert claimed_after_reports(scheduler, 300) == 300
    assert claimed_after_reports(scheduler, 600) == 0


def test_work_that_an_earlier_report_showed_explains_no_further_growth(scheduler, rows, backend):
    rows.built(start_create(scheduler, backend, 100))
    scheduler.send(report("b@san", pool(100)))
    start_create(scheduler, backend, 600)
    assert (scheduler.claimed(), claimed_after_reports(scheduler, 700)) == (700, 0)


def test_growth_ends_no_claim_whose_work_is_still_queued(scheduler, rows):
    assert scheduler.create(300) == POOL
    volume = rows.volume(300, host=HOME, migration_status="starting")
    assert scheduler.send(on_volume("migrate_volume", volume, backend=POOL)).sent
    assert claimed_after_reports(scheduler, 400) == 600


def test_what_guests_write_to_a_thin_pool_ends_no_claim(scheduler, backend):
    claimed_after_reports(scheduler, 0, **THIN)
    start_create(scheduler, backend)
    assert claimed_after_reports(scheduler, 0, free_capacity_gb=100, **THIN) == 600
    assert claimed_after_reports(scheduler, 600, free_capacity_gb=100, **THIN) == 0


def test_a_pool_of_unknown_size_shows_no_growth(scheduler, backend):
    start_create(scheduler, backend)
    assert claimed_after_reports(scheduler, 600, free_capacity_gb="unknown") == 600


def test_the_review_of_claims_is_queued_once_and_again_after_it_failed_to_start(scheduler, request):
    request.addfinalizer(scheduler.frontend.stopping.set)
    scheduler.frontend.transact_every(0, "review of claims", review_claims)
    for _ in range(2):
        (review,) = wait_for("the review", lambda: scheduler.frontend.queue.take(10), step=0.01)
        review.set_error(ValueError("its transaction did not begin"))


def ceph_report(member, allocated, **more):
    """As the RBD driver's: one pool, no list of pools, and no provisioned capacity."""
    made = report(member, cluster="all@ceph")
    figures = {"total_capacity_gb": 100, "free_capacity_gb": 100, "allocated_capacity_gb": allocated}
    made["args"]["capabilities"] = {"volume_backend_name": "rbd", **figures, **THIN, **more}
    return made


def test_the_members_of_a_cluster_that_each_count_only_their_own_volumes_fill_a_pool_once(database_url):
    rows = Rows(database_url.replace("test.db", "cluster.db")).create_tables()
    scheduler, allocated = InProcessScheduler(rows), dict.fromkeys(("one@ceph", "two@ceph", "three@ceph"), 0)
    rows.add("clusters", name="all@ceph", binary="cinder-volume", disabled=False, frozen=False)
    for member in allocated:
        rows.service(member, cluster_name="all@ceph")
    scheduler.send(ceph_report("one@ceph", 0))
    for member in list(allocated) * 2:
        volume = rows.new_volume(25)
        if scheduler.send(create_volume(volume)).sent:
            allocated[member] += 25
            # While it is being built it counts once, by its claim.
            scheduler.send(ceph_report(member, allocated[member]))
            in_flight = scheduler.state.pool_cache.fleet.get("all@ceph#rbd")
            assert in_flight.provisioned_capacity_gb == sum(allocated.values())
            rows.built(volume)
        for _ in range(3):
            scheduler.send(ceph_report(member, allocated[member]))
    assert (sum(allocated.values()), scheduler.claimed()) == (100, 0)

    rows.change("volumes", {}, deleted=True)
    scheduler.send(ceph_report("one@ceph", 50))
    assert scheduler.create(100)


def test_a_cluster_that_reports_its_provisioned_capacity_is_believed(scheduler, rows):
    rows.add("clusters", name="all@ceph", binary="cinder-volume", disabled=False, frozen=False)
    rows.service("one@ceph", cluster_name="all@ceph")
    rows.volume(90, host="one@ceph#rbd", cluster_name="all@ceph#rbd")
    scheduler.send(ceph_report("one@ceph", 7, provisioned_capacity_gb=20))
    (listed,) = scheduler.send(messages.call("get_pools", filters={"name": "all@ceph#rbd"})).result
    assert listed["capabilities"]["allocated_capacity_gb"] == 7
