"""A real Cinder: its API, volume and backup services, with schedsvc-cinder as the scheduler."""

import contextlib
import json
from collections import Counter
from pathlib import Path

from tests.lab.basics import HOST, free_port, listening, wait_for
from tests.lab.broker import queue_state
from tests.lab.cinder import messages
from tests.lab.cinder.api import Api
from tests.lab.cinder.site import Site

HERE = Path(__file__).parent
THICK, FAST, SLOW = "lab@thick#main", "lab@thin#fast", "lab@thin#slow"
TINY = "lab@tiny#main"
FILTERS = "AvailabilityZoneFilter,CapacityFilter,CapabilitiesFilter,SameBackendFilter,DifferentBackendFilter"


def _thin(total, ratio, tier):
    thin = {"thin_provisioning_support": True, "max_over_subscription_ratio": ratio}
    return {"total_capacity_gb": total, "tier": tier, **thin}


BACKENDS = {
    "thick": {"zone": "az1", "pools": {"main": {"total_capacity_gb": 1000, "reserved_percentage": 10}}},
    "thin": {"zone": "az1", "pools": {"fast": _thin(500, "4.0", "ssd"), "slow": _thin(2000, "2.0", "hdd")}},
    "tiny": {"zone": "az2", "pools": {"main": {"total_capacity_gb": 100, "tier": "tiny"}}},
    "shared": {"zone": "az3", "pools": {"main": {"total_capacity_gb": 100, "tier": "shared"}}},
    # As the RBD driver by default, it leaves the provisioned capacity to cinder-volume's own count.
    "ceph": {
        "zone": "az4",
        "pools": {"main": {**_thin(100, "1.0", "ceph"), "provisioned_capacity_gb": None}},
    },
}


class Cloud(Site):
    """The backends `shared` and `ceph` are left for `volume_service` to start in a cluster."""

    def __init__(self, lab, env, database_url, transport_url, *layers):
        self._env, self._port = env, free_port()
        self.api = Api(self._port)
        super().__init__(lab, database_url, transport_url, self._options(lab.folder), *layers)
        (lab.folder / "backups").mkdir()
        (lab.folder / "builds").touch()
        (lab.folder / "backends.json").write_text(json.dumps(BACKENDS))

    def _options(self, folder):
        shipped = self._env / "etc/cinder"
        quotas = {
            f"quota_{what}": 10**7 for what in ("volumes", "snapshots", "gigabytes", "backups", "groups")
        }
        return {
            "DEFAULT": {
                "my_ip": HOST,
                "auth_strategy": "noauth",
                "api_paste_config": shipped / "api-paste.ini",
                "resource_query_filters_file": shipped / "resource_filters.json",
                "osapi_volume_listen": HOST,
                "osapi_volume_listen_port": self._port,
                "osapi_volume_workers": 1,
                "glance_api_servers": f"http://{HOST}:{free_port()}",
                "enabled_backends": "thick,thin,tiny",
                "storage_availability_zone": "az1",
                "default_availability_zone": "az1",
                "az_cache_duration": 0,
                "report_interval": 3,
                "periodic_fuzzy_delay": 0,
                # Backends then report only at start, when asked, and after a delete.
                "backend_stats_polling_interval": 3600,
                "scheduler_default_filters": FILTERS,
                "backup_driver": "cinder.backup.drivers.posix.PosixBackupDriver",
                "backup_posix_path": folder / "backups",
                **quotas,
            },
            **{
                name: {
                    "volume_driver": "tests.lab.cinder.driver.LabDriver",
                    "volume_backend_name": name,
                    "target_ip_address": HOST,
                    "backend_availability_zone": backend["zone"],
                }
                for name, backend in BACKENDS.items()
            },
        }

    def _spawn(self, name, program, *layers):
        argv = [self._env / "bin/python", program, "--config-file", self.conf(name, *layers)]
        return self.lab.spawn(name, argv, {"PYTHONPATH": HERE.parents[2], "LAB_FOLDER": self.lab.folder})

    def manage(self, *arguments):
        return self.lab.run(
            "manage", [self._env / "bin/cinder-manage", "--config-file", self.conf("manage"), *arguments]
        )

    def volume_service(self, name="volume", **options):
        return self._spawn(name, self._env / "bin/cinder-volume", {"DEFAULT": options})

    def stock_scheduler(self, name="scheduler"):
        """In place of the one of that name. Other names are other replicas."""
        own_host = "lab" if name == "scheduler" else name
        if name in self.lab.processes:
            self.lab[name].kill()
        queue = f"cinder-scheduler.{own_host}"
        wait_for("the last one to leave", lambda: not queue_state(self.transport_url, queue)[1])
        process = self._spawn(name, self._env / "bin/cinder-scheduler", {"DEFAULT": {"host": own_host}})
        wait_for("stock", lambda: queue_state(self.transport_url, queue)[1], 300, 0.25, alive=[process])
        return process

    def up(self, backup=True):
        self.manage("db", "sync")
        started = [self._spawn("api", self._env / "bin/cinder-api"), self.volume_service()]
        if backup:
            started.append(self._spawn("backup", HERE / "bin/cinder-backup"))
        started.append(self.scheduler())
        wait_for("cinder-api", lambda: listening(self._port), 300, alive=started)
        self.await_pools(THICK, FAST, SLOW, TINY)
        if backup:
            wait_for(
                "cinder-backup", lambda: self.rows.all("schedsvc_reports", service="backup"), alive=started
            )
        return self

    def await_pools(self, *names):
        wait_for(f"the pools {names}", lambda: set(names) <= set(self.api.pools()), 300, 0.5, ignore=OSError)

    def ask_for_reports(self):
        self.fanout(messages.cast("publish_service_capabilities"), topic="cinder-volume")

    @contextlib.contextmanager
    def copies_held(self):
        """Clones, downloads and host-assisted migrations take their space, and then do not end."""
        (copying := self.lab.folder / "copying").touch()
        try:
            yield
        finally:
            copying.unlink()

    def builds(self, volumes):
        """The hosts whose driver was asked to build each of these volumes, in order."""
        lines = [line.split() for line in (self.lab.folder / "builds").read_text().splitlines()]
        return [[host for built, host in lines if built == volume["id"]] for volume in volumes]

    def statuses(self, volumes):
        return Counter(
            row.status for row in self.rows.all("volumes", id=[volume["id"] for volume in volumes])
        )

    def settle(self, volumes, timeout=300):
        """How many have each status, once none is being created."""
        wait_for("every volume to settle", lambda: "creating" not in self.statuses(volumes), timeout, 0.25)
        return self.statuses(volumes)

    def delete(self, volumes):
        for volume in volumes:
            self.api("DELETE", f"volumes/{volume['id']}")
        wait_for("the deletions", lambda: set(self.statuses(volumes)) == {"deleted"}, step=0.25)
