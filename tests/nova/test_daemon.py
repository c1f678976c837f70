"""The daemon as a service: its row, its signals, its options, its secrets and its notifications."""

import json
import shutil
import signal
import subprocess

import memcache
import oslo_messaging
import pytest
from oslo_config import cfg

from tests.lab.basics import HOST, free_port, listening, program, wait_for, write_ini
from tests.lab.nova import services, specs
from tests.lab.nova.conductor import NoValidHost
from tests.lab.nova.sim import CELLS, now
from tests.lab.nova.specs import flavor
from tests.nova.queries import at_once, record

OWN_ROW = "SELECT topic, version, report_count, last_seen_up FROM services WHERE host = 'scheduler'"
BEAT = """
import sys, nova.conf
from nova import cache_utils
nova.conf.CONF(["--config-file", sys.argv[1]])
cache = cache_utils.get_memcached_client(60)
cache.set("compute:sim2", 1)
print(cache.get("scheduler:scheduler") is not None)
"""


def test_the_service_row_beats_and_follows_the_clouds_version(sim):
    sim.reset(1)
    sim.start_scheduler({"DEFAULT": {"report_interval": 1}})
    wait_for("two beats", lambda: [row for row in sim.sql("cell0", OWN_ROW) if row.report_count > 1])
    (row,) = sim.sql("cell0", OWN_ROW)
    assert (row.topic, row.version) == ("scheduler", 74)
    assert abs((now() - row.last_seen_up).total_seconds()) < 60
    sim.sql("cell0", "DELETE FROM services")
    sim.insert(
        "cell0",
        "services",
        {"host": "old", "binary": "nova-conductor", "version": 68, "report_count": 1, "deleted": 0},
    )
    wait_for("a new row", lambda: [row.version for row in sim.sql("cell0", OWN_ROW)] == [68])


def test_metrics_count_decisions_and_the_probe_says_ready(sim):
    sim.reset(1, slots=1)
    listener = services.Api(f"http://{HOST}:{(port := free_port())}")
    sim.start_scheduler({"schedsvc": {"metrics_port": port}})
    assert at_once(lambda _: sim.conductor.select(), range(2), 1)[1] is None
    expected = [
        b'schedsvc_decisions_total{cause="",operation="boot",outcome="placed"} 1.0',
        b'schedsvc_decisions_total{cause="not_enough_room",operation="boot",outcome="refused"} 1.0',
    ]
    wait_for("both counts", lambda: all(line in listener.send("GET", "/metrics")[1] for line in expected))
    assert b"broker: ok" in listener.send("GET", "/readyz")[1]


def test_only_the_first_live_scheduler_discovers_hosts(sim):
    sim.reset(2, cells=2)
    sim.sql("api", "DELETE FROM host_mappings WHERE host = 'sim2'")
    sim.update("compute_nodes", "sim2", mapped=0)
    peer = {
        "host": "a-peer",
        "binary": "nova-scheduler",
        "report_count": 1,
        "deleted": 0,
        "last_seen_up": now(),
    }
    sim.insert("cell0", "services", peer)
    scheduler = sim.start_scheduler(
        {"DEFAULT": {"report_interval": 1}, "scheduler": {"discover_hosts_in_cells_interval": 1}}
    )
    wait_for("a few rounds", lambda: sim.sql("cell0", OWN_ROW)[0].report_count > 2)
    assert "Discovered" not in scheduler.log()
    sim.sql("cell0", "UPDATE services SET last_seen_up = '2020-01-01' WHERE host = 'a-peer'")
    wait_for("discovery", lambda: sim.sql("cell2", "SELECT mapped FROM compute_nodes") == [(1,)])
    assert sim.sql("api", "SELECT cell_id FROM host_mappings WHERE host = 'sim2'") == [(3,)]


def test_heartbeats_in_memcached_are_shared_with_nova(sim, lab):
    sim.reset(2)
    port = free_port()
    memcached = lab.spawn(
        "memcached", [program("memcached", "memcached"), "-l", HOST, "-p", port, "-u", "nobody"]
    )
    wait_for("memcached", lambda: listening(port), alive=[memcached])
    cache = {"enabled": True, "backend": "oslo_cache.memcache_pool", "memcache_servers": f"{HOST}:{port}"}
    sim.start_scheduler({"DEFAULT": {"servicegroup_driver": "mc"}, "cache": cache})
    with pytest.raises(NoValidHost):
        sim.conductor.select()
    # Nova's environment has no memcached client of its own.
    shutil.copy(memcache.__file__, lab.folder)
    seen = lab.run("beat", [sim.env / "bin/python", "-c", BEAT, sim.scheduler_conf], services.NO_EVENTLET)
    assert seen.endswith("True\n")
    assert sim.conductor.select().host == "sim2"


def test_sighup_under_load_loses_nothing_and_a_bad_file_changes_nothing(sim):
    sim.reset(4, slots=64)
    scheduler, ssd = sim.start_scheduler(), flavor({"aggregate_instance_extra_specs:disk": "ssd"})

    def select(number):
        if number == 10:
            write_ini(
                sim.scheduler_conf, sim.options(), {"filter_scheduler": {"enabled_filters": "ComputeFilter"}}
            )
            scheduler.signal(signal.SIGHUP)
        return sim.conductor.select()

    with pytest.raises(NoValidHost):
        sim.conductor.select(flavor=ssd)
    assert None not in at_once(select, range(30), 8)
    scheduler.wait_for_log("Reloaded the configuration")
    write_ini(sim.scheduler_conf, sim.options(), {"filter_scheduler": {"enabled_filters": "ComputFilter"}})
    scheduler.signal(signal.SIGHUP)
    scheduler.wait_for_log("Keeping the old configuration")
    assert sim.conductor.select(flavor=ssd).host
    assert scheduler.stop() == 0


def test_sigterm_under_load_hands_the_rest_to_the_other_replica(sim):
    sim.reset(4, slots=64)
    first = sim.start_scheduler()
    sim.start_scheduler(name="scheduler2")

    def select(numbered):
        if numbered[0] == 12:
            first.signal(signal.SIGTERM)
        return sim.conductor.select(numbered[1])

    chosen = at_once(select, enumerate(sim.announce(30)), 8)
    assert first.wait() == 0
    assert sim.claimed() == {each.server: [each.host] for each in chosen}


def test_no_token_or_password_reaches_the_debug_log_or_our_tables(sim):
    sim.reset(3)
    sim.neutron.entries["ports"] = [{"id": "p", "fixed_ips": []}]
    scheduler = sim.start_scheduler({"DEFAULT": {"debug": True}})
    where = specs.destination(CELLS[1], database="mysql+pymysql://nova:cell-s3cret@db/nova")
    fields = {"requested_destination": where, "requested_networks": specs.networks({"port_id": "p"})}
    chosen = sim.conductor.select(*sim.announce(), **fields)
    for bad in ({"flavor": flavor(vcpus=10**4)}, {"flavor": [where]}, {"scheduler_hints": {"x": where}}):
        with pytest.raises((NoValidHost, ValueError)):
            sim.conductor.select(server := specs.new_id(), **fields, **bad)
        record(sim, server)
    tables = [name for (name,) in sim.sql("api", "SHOW TABLES LIKE 'schedsvc%'")]
    everything = scheduler.log() + repr(
        [list(map(tuple, sim.sql("api", f"SELECT * FROM {t}"))) for t in tables]
    )
    for expected in (
        "Filtering sim1 with ComputeFilter: passed",
        "Weighing sim1 with RAMWeigher",
        chosen.server,
    ):
        assert expected in everything
    login = sim.db["api"].split("/")[2].partition("@")[0]
    assert [secret for secret in (specs.TOKEN, "cell-s3cret", f"{login}@") if secret in everything] == []


def test_notifications_go_out_in_both_formats(sim):
    sim.reset(1)
    sim.start_scheduler(
        {
            "oslo_messaging_notifications": {"driver": "messagingv2"},
            "notifications": {"notification_format": "both"},
        }
    )
    heard = []

    class Endpoint:
        def info(self, _context, publisher, event, payload, _metadata):
            assert specs.TOKEN not in json.dumps([_context, payload])
            heard.append((publisher, event.rpartition(".")[2], payload.get("nova_object.name") or [*payload]))

    conf = cfg.ConfigOpts()
    conf([], default_config_files=[], default_config_dirs=[])
    transport = oslo_messaging.get_notification_transport(conf, sim.mq)
    targets = [oslo_messaging.Target("nova", topic) for topic in ("notifications", "versioned_notifications")]
    listener = oslo_messaging.get_notification_listener(
        transport, targets, [Endpoint()], executor="threading"
    )
    listener.start()
    try:
        for refused in (flavor(vcpus=10**4), flavor({"capabilities:host": "other"})):
            with pytest.raises(NoValidHost):
                sim.conductor.select(flavor=refused)
        sim.conductor.select()
        wait_for("both ends", lambda: sum(phase == "end" for _, phase, _ in heard) == 2 and len(heard) >= 6)
    finally:
        listener.stop()
        listener.wait()
        transport.cleanup()
    assert sorted(heard) == [
        *(("nova-scheduler:scheduler", phase, "RequestSpecPayload") for phase in ("end", "start", "start")),
        *(("scheduler.scheduler", phase, ["request_spec"]) for phase in ("end", "start", "start")),
    ]


def test_departure_the_older_options_are_honoured_and_start_up_says_so(sim):
    sim.reset(1)
    older = {
        "scheduler_default_filters": "ComputeFilter, RamFilter",
        "scheduler_weight_classes": "CPUWeigher",
    }
    log = sim.start_scheduler({"DEFAULT": older, "filter_scheduler": {"enabled_filters": None}}).log()
    assert "Filters, from [DEFAULT] scheduler_default_filters: ComputeFilter, RamFilter" in log
    assert "Weighers, from [DEFAULT] scheduler_weight_classes: CPUWeigher" in log


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (
            {"filter_scheduler": {"enabled_filters": "ComputFilter"}},
            ["enabled_filters", "name is ComputeFilter"],
        ),
        ({"scheduler": {"max_attempts": "three"}}, ["[scheduler] max_attempts: 'three' is not valid"]),
        ({"api_database": {"connection": None}}, ["[api_database] connection is not set"]),
        ({"placement": {"auth_type": "pasword"}}, ["[placement] auth_type", "pasword"]),
        ({"DEFAULT": {"servicegroup_driver": "mc"}}, ["servicegroup_driver", "[cache]"]),
    ],
)
def test_a_bad_option_stops_start_up_with_one_line(tmp_path, layer, words):
    unused = f"{HOST}:{free_port()}"
    base = {
        "DEFAULT": {"transport_url": f"rabbit://{unused}/", "log_file": tmp_path / "log"},
        **{section: {"connection": f"sqlite:///{tmp_path}/db"} for section in ("database", "api_database")},
        "placement": {"auth_type": "admin_token", "token": "t", "endpoint": f"http://{unused}"},
    }
    conf = write_ini(tmp_path / "nova.conf", base, layer)
    done = subprocess.run([services.OURS, "--config-file", conf], capture_output=True, text=True, timeout=120)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, [word for word in words if word not in line]) == (1, [])
