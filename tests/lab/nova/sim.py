"""Simulated hosts: rows in Nova's real schema, behind a real Placement, broker and scheduler."""

import json
import random
import threading
import uuid
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

import sqlalchemy as sa

from tests.lab.basics import HOST, free_port, write_ini
from tests.lab.broker import connect, queue_state
from tests.lab.nova import schemas, services, specs
from tests.lab.nova.cloud import FILTERS
from tests.lab.nova.conductor import Conductor
from tests.lab.nova.neutron import Neutron
from tests.lab.nova.services import PlacementApi, start_wsgi, together
from tests.lab.nova.specs import DISK, RAM, VCPUS, new_id

CELLS = {number: str(uuid.UUID(int=number)) for number in (0, 1, 2)}
CPU_RATIO = 4.0
# As many as a libvirt compute reports, because they make up most of Placement's answer.
TRAIT_COUNT = 40
CELL_TABLES = (
    "services compute_nodes instances instance_system_metadata migrations instance_actions "
    "instance_actions_events"
)
TABLES = {
    "api": "cell_mappings host_mappings instance_mappings aggregates aggregate_hosts aggregate_metadata "
    "instance_groups instance_group_member",
    "cell1": CELL_TABLES,
    "cell2": CELL_TABLES,
    "placement": "resource_providers inventories allocations consumers resource_provider_traits "
    "resource_provider_aggregates placement_aggregates projects users",
}
NODE = {
    "hypervisor_type": "QEMU",
    "hypervisor_version": 8002000,
    "cpu_info": json.dumps({"arch": "x86_64", "model": "Cascadelake", "features": ["aes", "avx2"]}),
    "supported_instances": json.dumps([["x86_64", "kvm", "hvm"], ["i686", "kvm", "hvm"]]),
    "cpu_allocation_ratio": CPU_RATIO,
    "ram_allocation_ratio": 1.0,
    "disk_allocation_ratio": 1.0,
    "metrics": "[]",
    "host_ip": HOST,
    "mapped": 1,
    "current_workload": 0,
    "deleted": 0,
}


def now():
    return datetime.now(UTC).replace(tzinfo=None)


class Sim:
    """Its schemas and Placement last for the session; `reset` gives each test new hosts."""

    def __init__(self, lab, env, mariadb, rabbitmq, login=None):
        """With `login`, Placement checks tokens against that Keystone."""
        self.lab, self.env, self.mariadb, self.rabbitmq, self._login = lab, env, mariadb, rabbitmq, login
        self.db = {name: mariadb.create(f"sim_{name}") for name in (*TABLES, "cell0")}
        self._engines = {name: sa.create_engine(url, pool_pre_ping=True) for name, url in self.db.items()}
        self.mq = rabbitmq.create("sim")
        self.placement_port = free_port()
        self.placement_url = f"http://{HOST}:{self.placement_port}"
        self.placement = PlacementApi(self.placement_url, "admin")
        self.neutron = Neutron()
        self.nodes, self.cell_of, self.residents = {}, {}, {}
        self._map_cells()
        together(lambda: schemas.create_all(lab, env, self.db), self.start_placement)
        self.conductor = Conductor(self.mq)
        self._closing, self._beating = threading.Event(), threading.Lock()
        threading.Thread(target=self._beat, daemon=True).start()

    def close(self):
        self._closing.set()
        self.conductor.close()
        self.neutron.close()

    def sql(self, database, statement, **parameters):
        with self._engines[database].begin() as db:
            result = db.execute(sa.text(statement), parameters)
            return result.all() if result.returns_rows else None

    def insert(self, database, table, *rows):
        rows = [{"created_at": now(), **row} for row in rows]
        with self._engines[database].begin() as db:
            db.execute(sa.table(table, *map(sa.column, rows[0])).insert(), rows)

    def options(self):
        account = self._login or {
            "auth_type": "admin_token",
            "token": "admin",
            "endpoint": self.placement_url,
        }
        return {
            "DEFAULT": {"host": "scheduler", "transport_url": self.mq},
            "api_database": {"connection": self.db["api"]},
            "database": {"connection": self.db["cell0"]},
            "oslo_concurrency": {"lock_path": self.lab.folder / "locks"},
            "placement": {**account, "endpoint_override": self.placement_url},
            "neutron": {"auth_type": "admin_token", "token": "service", "endpoint": self.neutron.url}
            | {"endpoint_override": self.neutron.url},
            "scheduler": {"workers": 1},
            "filter_scheduler": {"enabled_filters": FILTERS},
        }

    def _map_cells(self):
        self._cell_rows = [
            {"id": number + 1, "uuid": cell, "name": f"cell{number}", "transport_url": self.mq, "disabled": 0}
            | {"database_connection": self.db[f"cell{number}"]}
            for number, cell in CELLS.items()
        ]

    def start_placement(self, **server):
        if running := self.lab.processes.get("placement"):
            running.kill()
        checks = {**self._login, "interface": "public"} if self._login else {}
        conf = write_ini(
            self.lab.folder / "placement/placement.conf",
            {"placement_database": {"connection": self.db["placement"], "sync_on_startup": True}},
            {"keystone_authtoken": checks} if checks else {"api": {"auth_strategy": "noauth2"}},
        )
        variables = {"OS_PLACEMENT_CONFIG_DIR": conf.parent}
        start_wsgi(
            self.lab, self.env, "placement", "placement.wsgi.api", self.placement_port, variables, **server
        )

    def restart_placement(self):
        services.wait_for_http(self.lab["placement"].start(), self.placement_port)

    def _beat(self):
        statement = (
            "UPDATE services SET last_seen_up = UTC_TIMESTAMP() WHERE topic = 'compute' AND report_count > 0"
        )
        while not self._closing.wait(10):
            for cell in ("cell1", "cell2"):
                with self._beating, suppress(sa.exc.DBAPIError):
                    self.sql(cell, statement)

    def stop_schedulers(self):
        for name, process in self.lab.processes.items():
            if name.startswith("scheduler"):
                process.kill()

    def start_scheduler(self, *layers, name="scheduler", argv=None):
        """In place of the one of that name, which must begin with `scheduler`."""
        conf = write_ini(
            self.lab.folder / f"{name}.conf", self.options(), {"DEFAULT": {"host": name}}, *layers
        )
        if name == "scheduler":
            self.scheduler_conf = conf
        return services.start_scheduler(self.lab, name, conf, self.mq, argv)

    def reset(self, hosts, slots=16, occupied=0, cells=1):
        """Hosts sim1, sim2... with room for `slots` usual servers, of which up to `occupied` are taken."""
        self.stop_schedulers()
        if not self.lab["placement"].running:
            self.restart_placement()
        if queue_state(self.mq, "scheduler")[0]:
            with connect(self.mq) as connection:
                connection.channel().queue_purge("scheduler")
        self.neutron.reset()
        with self._beating:
            self._empty_tables()
            self._populate(hosts, slots, occupied, cells)

    def _empty_tables(self):
        ours = [name for (name,) in self.sql("api", "SHOW TABLES LIKE 'schedsvc%'")]
        for database, tables in {**TABLES, "cell0": "services"}.items():
            with self._engines[database].begin() as db:
                db.exec_driver_sql("SET foreign_key_checks = 0")
                for table in tables.split():
                    db.exec_driver_sql(f"DELETE FROM {table}")
        for table in set(ours) - {"schedsvc_version", "schedsvc_ledger"}:
            self.sql("api", f"DELETE FROM {table}")

    def _populate(self, hosts, slots, occupied, cells):
        dice, rows = random.Random(1), defaultdict(list)
        usual = f"SELECT id FROM traits WHERE name LIKE 'HW_CPU_X86_%' ORDER BY name LIMIT {TRAIT_COUNT}"
        traits = self.sql("placement", f"({usual}) UNION (SELECT id FROM traits WHERE name = 'OWNER_NOVA')")
        rows["api", "cell_mappings"] = self._cell_rows
        rows["placement", "projects"] = [{"id": 1, "external_id": specs.PROJECT}]
        rows["placement", "users"] = [{"id": 1, "external_id": specs.USER}]
        self.nodes, self.cell_of, self.residents = {}, {}, {}
        for number in range(1, hosts + 1):
            name, cell = f"sim{number}", (number - 1) % cells + 1
            self.nodes[name], self.cell_of[name] = new_id(), f"cell{cell}"
            self.residents[name] = [new_id() for _ in range(dice.randint(0, occupied))]
            rows["api", "host_mappings"].append({"cell_id": cell + 1, "host": name})
            self._add_to_cell(rows, number, name, slots)
            self._add_to_placement(rows, number, name, slots, traits)
        for (database, table), listed in rows.items():
            self.insert(database, table, *listed)
            if len(listed) > 500:
                self.sql(database, f"ANALYZE TABLE {table}")

    def _add_to_cell(self, rows, number, name, slots):
        cell, used = self.cell_of[name], len(self.residents[name])
        rows[cell, "services"].append(
            {"id": number, "uuid": new_id(), "host": name, "binary": "nova-compute", "topic": "compute"}
            | {
                "report_count": 1,
                "disabled": 0,
                "forced_down": 0,
                "deleted": 0,
                "version": 74,
                "last_seen_up": now(),
            }
        )
        stats = {"failed_builds": "0", "num_instances": str(used), "io_workload": "0"}
        rows[cell, "compute_nodes"].append(
            {**NODE, "id": number, "service_id": number, "uuid": self.nodes[name], "host": name}
            | {
                "hypervisor_hostname": name,
                "stats": json.dumps(stats),
                "running_vms": used,
                "updated_at": now(),
            }
            | {"vcpus": VCPUS * slots, "memory_mb": RAM * slots, "local_gb": DISK * slots}
            | {"vcpus_used": VCPUS * used, "memory_mb_used": RAM * used, "local_gb_used": DISK * used}
            | {"free_ram_mb": RAM * (slots - used)}
            | dict.fromkeys(("free_disk_gb", "disk_available_least"), DISK * (slots - used))
        )
        for server in self.residents[name]:
            rows[cell, "instances"].append(instance_row(server, name))

    def _add_to_placement(self, rows, number, name, slots, traits):
        provider = {"resource_provider_id": number}
        rows["placement", "resource_providers"].append(
            {
                "id": number,
                "uuid": self.nodes[name],
                "name": name,
                "generation": 1,
                "root_provider_id": number,
            }
        )
        rows["placement", "resource_provider_traits"] += [
            {**provider, "trait_id": trait} for (trait,) in traits
        ]
        for kind, (amount, ratio) in enumerate([(VCPUS, CPU_RATIO), (RAM, 1), (DISK, 1)]):
            of_class = {**provider, "resource_class_id": kind}
            units = {"total": amount * slots, "max_unit": amount * slots, "min_unit": 1, "step_size": 1}
            rows["placement", "inventories"].append(
                {**of_class, **units, "reserved": 0, "allocation_ratio": ratio}
            )
            for server in self.residents[name]:
                rows["placement", "allocations"].append({**of_class, "consumer_id": server, "used": amount})
        for server in self.residents[name]:
            rows["placement", "consumers"].append(
                {"uuid": server, "project_id": 1, "user_id": 1, "generation": 1}
            )

    def update(self, table, name, **values):
        """A host's row in `services` or `compute_nodes`."""
        assignments = ", ".join(f"{column} = :{column}" for column in values)
        statement = f"UPDATE {table} SET updated_at = UTC_TIMESTAMP(), {assignments} WHERE host = :name"
        self.sql(self.cell_of[name], statement, name=name, **values)

    def aggregate(self, hosts, **metadata):
        """In Nova and in Placement, with no fanout. Returns its row id and its UUID."""
        made, number = new_id(), random.randrange(1, 2**30)
        self.insert("api", "aggregates", {"id": number, "uuid": made, "name": f"aggregate-{number}"})
        for key, value in metadata.items():
            self.insert("api", "aggregate_metadata", {"aggregate_id": number, "key": key, "value": value})
        self.insert("placement", "placement_aggregates", {"id": number, "uuid": made})
        if hosts:
            self.insert("api", "aggregate_hosts", *({"aggregate_id": number, "host": name} for name in hosts))
            self.sql(
                "placement",
                "INSERT INTO resource_provider_aggregates (resource_provider_id, aggregate_id) "
                "SELECT id, :number FROM resource_providers WHERE name IN :hosts",
                number=number,
                hosts=list(hosts),
            )
        return number, made

    def add_traits(self, hosts, *traits):
        self.sql(
            "placement",
            "INSERT IGNORE INTO resource_provider_traits (resource_provider_id, trait_id) SELECT p.id, t.id "
            "FROM resource_providers p, traits t WHERE p.name IN :hosts AND t.name IN :traits",
            hosts=list(hosts),
            traits=list(traits),
        )

    def announce(self, count=1, cell=None):
        """New servers as the API leaves them for the conductor, or already mapped to a cell."""
        servers, cell_id = [new_id() for _ in range(count)], None if cell is None else cell + 1
        mapping = {"project_id": specs.PROJECT, "queued_for_delete": 0, "cell_id": cell_id}
        self.insert("api", "instance_mappings", *({"instance_uuid": each, **mapping} for each in servers))
        return servers

    def bury(self, server):
        self.sql(
            "api", "UPDATE instance_mappings SET cell_id = 1 WHERE instance_uuid = :server", server=server
        )

    def land(self, selection, vcpus=VCPUS, memory_mb=RAM, disk_gb=DISK):
        """Write what the conductor and the chosen compute would."""
        cell = self.cell_of[selection.host]
        self.sql(
            cell,
            "UPDATE compute_nodes SET updated_at = UTC_TIMESTAMP(), vcpus_used = vcpus_used + :vcpus, "
            "free_ram_mb = free_ram_mb - :ram, memory_mb_used = memory_mb_used + :ram, "
            "free_disk_gb = free_disk_gb - :disk, local_gb_used = local_gb_used + :disk, "
            "disk_available_least = disk_available_least - :disk WHERE uuid = :node",
            vcpus=vcpus,
            ram=memory_mb,
            disk=disk_gb,
            node=selection.fields["compute_node_uuid"],
        )
        self.insert(cell, "instances", instance_row(selection.server, selection.host))

    def claimed(self):
        """The hosts on which Placement holds each server's memory, leaving out the first residents."""
        rows = self.sql(
            "placement",
            "SELECT consumer_id, name FROM allocations "
            "JOIN resource_providers p ON p.id = resource_provider_id "
            "WHERE resource_class_id = 1 ORDER BY name",
        )
        residents, found = {each for listed in self.residents.values() for each in listed}, defaultdict(list)
        for server, name in rows:
            if server not in residents:
                found[server].append(name)
        return dict(found)


def instance_row(server, host, **changes):
    where = {"uuid": server, "host": host, "node": host, "project_id": specs.PROJECT, "user_id": specs.USER}
    state = {"vm_state": "active", "task_state": None, "instance_type_id": 1, "deleted": 0, "hidden": 0}
    return {**where, **state, **changes}
