"""Keystone, Glance, Placement, nova-api, conductors and fake-driver computes in two cells.

The second cell has a broker of its own, as in large clouds, so its computes' fanouts reach no scheduler.
"""

import base64
import json
import os
import shutil
import uuid
from functools import partial

from tests.lab.basics import HOST, free_port, wait_for, write_ini
from tests.lab.databases import sql
from tests.lab.nova import schemas, services
from tests.lab.nova.neutron import Neutron
from tests.lab.nova.services import Api, PlacementApi, start_wsgi, together, wait_for_consumer

PASSWORD = "keystone-s3cret"
CELL_OF = {"compute1": 1, "compute2": 1, "compute3": 1, "compute4": 2}
FILTERS = (
    "ComputeFilter,ComputeCapabilitiesFilter,ImagePropertiesFilter,ServerGroupAntiAffinityFilter,"
    "ServerGroupAffinityFilter,AggregateInstanceExtraSpecsFilter,SameHostFilter,DifferentHostFilter"
)
DATABASES = ("keystone", "glance", "placement", "api", "cell0", "cell1", "cell2")


class NovaCloud:
    def __init__(self, lab, env, mariadb, rabbitmq, computes=CELL_OF, compute_argv=None):
        self.lab, self.env, self.data = lab, env, lab.scratch()
        self.db = {name: mariadb.create(f"nova_{name}") for name in DATABASES}
        self.mq = {cell: rabbitmq.create(f"nova_cell{cell}") for cell in (1, 2)}
        self.ports = {name: free_port() for name in ("keystone", "glance", "placement", "api")}
        self.neutron = Neutron()
        self.cell_of = {}
        self.scheduler_conf = None
        self.login = {
            "auth_type": "password",
            "auth_url": self.url("keystone") + "/v3",
            "username": "admin",
            "password": PASSWORD,
            "project_name": "admin",
            "user_domain_name": "Default",
            "project_domain_name": "Default",
        }
        self._checks_tokens = {**self.login, "interface": "public", "service_token_roles": "admin"}
        self.conf = write_ini(lab.folder / "nova.conf", self.options())
        together(self._set_up_keystone, self._set_up_placement, self._set_up_glance, self._set_up_nova)
        self._log_in()
        together(self.start_api, *(partial(self._start_conductor, cell) for cell in self.mq))
        self.add_computes(computes, argv=compute_argv)

    def close(self):
        self.neutron.close()

    def url(self, name):
        return f"http://{HOST}:{self.ports[name]}"

    def options(self, cell=1):
        return {
            "DEFAULT": {
                "host": "controller",
                "my_ip": HOST,
                "transport_url": self.mq[cell],
                "state_path": self.data,
            },
            "api_database": {"connection": self.db["api"]},
            "database": {"connection": self.db[f"cell{cell}"]},
            "oslo_concurrency": {"lock_path": self.data / "locks"},
            "keystone_authtoken": self._checks_tokens,
            "placement": {**self.login, "region_name": "RegionOne"},
            "neutron": {**self.login, "endpoint_override": self.neutron.url},
            "quota": {"driver": "nova.quota.NoopQuotaDriver"},
            "conductor": {"workers": 1},
            "scheduler": {"workers": 1},
            "filter_scheduler": {"enabled_filters": FILTERS},
            "oslo_messaging_notifications": {"driver": "noop"},
            "oslo_policy": {"policy_file": self.data / "policy.yaml"},
            "vnc": {"enabled": False, "server_listen": HOST},
        }

    def _manage(self, project, conf, *arguments):
        command = [self.env / f"bin/{project}-manage", "--config-file", conf, *arguments]
        return self.lab.run(f"{project}-manage", command)

    def nova_manage(self, *arguments):
        return self._manage("nova", self.conf, *arguments)

    def _serve(self, name, module, threads=8):
        variable = "OS_NOVA_CONFIG_DIR" if name == "api" else f"OS_{name.upper()}_CONFIG_DIR"
        start_wsgi(
            self.lab, self.env, name, module, self.ports[name], {variable: self.lab.folder / name}, threads
        )

    def _set_up_keystone(self):
        keys = self.data / "keys"
        keys.mkdir(mode=0o700)
        for index in "01":
            (keys / index).write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
        conf = write_ini(
            self.lab.folder / "keystone/keystone.conf",
            {"database": {"connection": self.db["keystone"]}, "identity": {"password_hash_rounds": 4}},
            {"token": {"expiration": 86400}, "cache": {"enabled": True, "backend": "dogpile.cache.memory"}},
            {"oslo_messaging_notifications": {"driver": "noop", "transport_url": self.mq[1]}},
            {name: {"key_repository": keys} for name in ("fernet_tokens", "fernet_receipts", "credential")},
        )
        self._manage("keystone", conf, "db_sync")
        where = ("--bootstrap-region-id", "RegionOne", "--bootstrap-public-url", self.login["auth_url"])
        self._manage("keystone", conf, "bootstrap", "--bootstrap-password", PASSWORD, *where)
        # Before Keystone starts, so that no cached catalog lacks them.
        pool_cache = {
            "placement": self.url("placement"),
            "image": self.url("glance"),
            "network": self.neutron.url,
        }
        for kind, address in {**pool_cache, "compute": self.url("api") + "/v2.1"}.items():
            service = "INSERT INTO service (id, type, enabled, extra) VALUES (:kind, :kind, 1, :extra)"
            sql(self.db["keystone"], service, kind=kind, extra=json.dumps({"name": kind}))
            endpoint = (
                "INSERT INTO endpoint (id, interface, service_id, url, extra, enabled, region_id) "
                "VALUES (:id, 'public', :kind, :address, '{}', 1, 'RegionOne')"
            )
            sql(self.db["keystone"], endpoint, id=uuid.uuid4().hex, kind=kind, address=address)
        self._serve("keystone", "keystone.wsgi.api", threads=1)  # Threads race in its loading of policy.

    def _set_up_placement(self):
        conf = write_ini(
            self.lab.folder / "placement/placement.conf",
            {
                "placement_database": {"connection": self.db["placement"]},
                "keystone_authtoken": self._checks_tokens,
            },
        )
        self._manage("placement", conf, "db", "sync")
        self._serve("placement", "placement.wsgi.api")

    def _set_up_glance(self):
        stores = ("local", "os_glance_staging_store", "os_glance_tasks_store")
        conf = write_ini(
            self.lab.folder / "glance/glance-api.conf",
            {"DEFAULT": {"enabled_backends": "local:file", "transport_url": self.mq[1]}},
            {"database": {"connection": self.db["glance"]}, "keystone_authtoken": self._checks_tokens},
            {
                "paste_deploy": {
                    "flavor": "keystone",
                    "config_file": self.env / "etc/glance/glance-api-paste.ini",
                }
            },
            {
                "glance_store": {"default_backend": "local"},
                "oslo_concurrency": {"lock_path": self.data / "locks"},
            },
            {name: {"filesystem_store_datadir": self.data / name} for name in stores},
        )
        # Before 2025.1, Glance also insists on finding it here.
        conf.with_name("glance-api-paste.ini").symlink_to(self.env / "etc/glance/glance-api-paste.ini")
        self._manage("glance", conf, "db_sync")
        self._serve("glance", "glance.wsgi.api")

    def _set_up_nova(self):
        (self.data / "policy.yaml").write_text('"compute:servers:resize:cross_cell": "role:admin"\n')
        schemas.create_all(self.lab, self.env, self.db)
        # Templates, as deployment tools write them.
        account = "{scheme}://{username}:{password}@{hostname}:{port}/"
        for number in (0, 1, 2):
            database = self.db[f"cell{number}"].split("/", 3)[3]
            sql(
                self.db["api"],
                "INSERT INTO cell_mappings (uuid, name, transport_url, database_connection, disabled) "
                "VALUES (:uuid, :name, :bus, :database, 0)",
                uuid=str(uuid.UUID(int=number)),
                name=f"cell{number}",
                bus=account + self.mq[number].split("/", 3)[3] if number else "none:///",
                database=account + database,
            )

    def _log_in(self):
        domain = {"name": "Default"}
        user = {"name": "admin", "domain": domain, "password": PASSWORD}
        identity = {"methods": ["password"], "password": {"user": user}}
        body = {"auth": {"identity": identity, "scope": {"project": {"name": "admin", "domain": domain}}}}
        headers, content = Api(self.login["auth_url"]).send("POST", "/auth/tokens", body)
        self.token, self.project = headers["X-Subject-Token"], json.loads(content)["token"]["project"]["id"]
        self.nova = Api(self.url("api") + "/v2.1", self.token, "compute 2.94")
        self.glance = Api(self.url("glance") + "/v2", self.token)
        self.placement = PlacementApi(self.url("placement"), self.token)

    def start_api(self, *layers):
        """Again, to change its options."""
        conf = write_ini(self.lab.folder / "api/nova.conf", self.options(), *layers)
        shutil.copy(self.env / "etc/nova/api-paste.ini", conf.parent)
        # Up to 32, Nova patches in eventlet as it loads, which hangs a server with threads.
        (nova,) = self.env.glob("lib/*/site-packages/nova-*.dist-info")
        threads = 1 if nova.name < "nova-33" else 8
        self._serve("api", "nova.wsgi.osapi_compute", threads)

    def _start_conductor(self, cell):
        name = f"conductor{cell}"
        conf = write_ini(self.lab.folder / f"{name}.conf", self.options(cell), {"DEFAULT": {"host": name}})
        process = self.lab.spawn(name, [self.env / "bin/nova-conductor", "--config-file", conf])
        wait_for_consumer(process, self.mq[cell], "conductor")

    def add_computes(self, cell_of, *layers, argv=None):
        """Start computes, given each one's cell by name. `argv` stands in for `nova-compute`."""
        for name, cell in cell_of.items():
            (self.data / name / "instances").mkdir(parents=True, exist_ok=True)
            shared = {key: value for key, value in self.options(cell).items() if "database" not in key}
            own = {
                "host": name,
                "state_path": self.data / name,
                "compute_driver": "fake.FakeDriverWithoutFakeNodes",
            }
            conf = write_ini(self.lab.folder / name / "nova.conf", shared, {"DEFAULT": own}, *layers)
            self.lab.spawn(name, [*(argv or [self.env / "bin/nova-compute"]), "--config-file", conf])
        self.cell_of.update(cell_of)
        for name in cell_of:
            self.wait_for_compute(name)
        self.nova_manage("cell_v2", "discover_hosts")

    def wait_for_compute(self, name):
        wait_for_consumer(self.lab[name], self.mq[self.cell_of[name]], f"compute.{name}")
        path = f"/resource_providers?name={name}&resources=MEMORY_MB:1&required=COMPUTE_NODE"
        wait_for(f"{name} in Placement", lambda: self.placement("GET", path)["resource_providers"], 600)

    def restart_compute(self, name, attempts=5):
        """nova-compute exits if a server changes state while it starts, so retry as systemd would."""
        self.lab[name].kill()
        self.lab[name].start()
        try:
            self.wait_for_compute(name)
        except RuntimeError:
            if attempts == 1:
                raise
            self.restart_compute(name, attempts - 1)

    def remove_computes(self, *names):
        """They must have no servers."""
        for name in names:
            self.lab[name].kill()
            self.nova("DELETE", f"/os-services/{self.service(name)['id']}")
            del self.cell_of[name]

    def service(self, host, binary="nova-compute"):
        return self.nova("GET", f"/os-services?binary={binary}&host={host}")["services"][0]

    def providers(self):
        """Ids by name."""
        return {
            p["name"]: p["uuid"] for p in self.placement("GET", "/resource_providers")["resource_providers"]
        }

    def start_scheduler(self, *layers, name="scheduler", argv=None):
        """In place of the one of that name, which must begin with `scheduler`."""
        host = {"DEFAULT": {"host": "controller" if name == "scheduler" else name}}
        conf = write_ini(self.lab.folder / f"{name}.conf", self.options(), host, *layers)
        if name == "scheduler":
            self.scheduler_conf, self._usual = conf, not (layers or argv)
        return services.start_scheduler(self.lab, name, conf, self.mq[1], argv)

    def restore_scheduler(self):
        """Just the one, on the usual options."""
        for name, process in self.lab.processes.items():
            if name.startswith("scheduler") and name != "scheduler":
                process.kill()
        if not (self.scheduler_conf and self._usual and self.lab["scheduler"].running):
            self.start_scheduler()
