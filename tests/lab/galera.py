"""Three MariaDB nodes in a Galera cluster, behind HAProxy."""

import csv
import re
import shutil
import socket
from pathlib import Path

import sqlalchemy as sa

from tests.lab.basics import HOST, free_port, program, unavailable, wait_for
from tests.lab.databases import DatabaseServer, MySQLFamily, sql, unprivileged_user


class GaleraNode(MySQLFamily):
    def __init__(self, lab, name):
        # Under root, the rsync daemon of a state transfer could not write to the data folder.
        super().__init__(lab, unprivileged_user())
        self.name, self._lab = name, lab
        self.group_address = f"{HOST}:{free_port()}"

    def configure(self, members):
        provider = next(Path("/usr/lib").glob("galera*/libgalera_smm.so"), None) or unavailable(
            "Galera is not installed (Debian package galera-4); see docs/internals/testing.md"
        )
        program("rsync", "rsync")
        provider_options = [
            f"gmcast.listen_addr=tcp://{self.group_address}",
            f"ist.recv_addr={HOST}:{free_port()}",
            f"ist.recv_bind={HOST}",
            "gcache.size=64M",
        ]
        self._command = [
            program("mariadbd", "mariadb-server"),
            *self.server_options,
            "--binlog-format=ROW",
            "--innodb-autoinc-lock-mode=2",
            "--innodb-log-file-size=16M",
            "--wsrep-on=ON",
            f"--wsrep-provider={provider}",
            f"--wsrep-provider-options={';'.join(provider_options)}",
            f"--wsrep-cluster-name=lab{members[0].port}",
            f"--wsrep-cluster-address=gcomm://{','.join(node.group_address for node in members)}",
            f"--wsrep-node-name={self.name}",
            f"--wsrep-node-address={self.group_address}",
            "--wsrep-sst-method=rsync",
            f"--wsrep-sst-receive-address={HOST}:{free_port()}",
        ]

    def bootstrap(self):
        install = program("mariadb-install-db", "mariadb-server")
        self._lab.run(f"{self.name}-install", [install, *self.file_options, "--skip-test-db"])
        self._launch("--wsrep-new-cluster", self.create_administrator)

    def start(self):
        """Join the cluster. A node that has data fetches only what it missed, even after `kill -9`."""
        if not self.process:
            (self.home / "data").mkdir()
            shutil.chown(self.home / "data", self.home.stat().st_uid)
            return self._launch()
        recovery = self._lab.run(f"{self.name}-recover", [*self._command, "--wsrep-recover"])
        return self._launch(f"--wsrep-start-position={re.search('Recovered position: (.+)', recovery)[1]}")

    def _launch(self, *options):
        self.process = self._lab.spawn(self.name, [*self._command, *options])
        wait_for(
            f"{self.name} to be in sync",
            lambda: self.status("wsrep_local_state_comment") == "Synced",
            timeout=300,
            step=0.25,
            ignore=sa.exc.DBAPIError,
            alive=[self.process],
        )

    def status(self, variable):
        return sql(self.admin_url, "SHOW GLOBAL STATUS LIKE :name", name=variable)[0][1]

    def in_place_of_proxy(self, url):
        return self.url(sa.make_url(url).database)


class Galera(DatabaseServer):
    """Its URLs go through HAProxy, which uses one node at a time unless `all_active` is set."""

    def __init__(self, lab, name="galera", all_active=False):
        haproxy = program("haproxy", "haproxy")
        self.nodes = [GaleraNode(lab, f"{name}{number}") for number in (1, 2, 3)]
        super().__init__(self.nodes[0].admin_url.set(port=free_port()))
        for node in self.nodes:
            node.configure(self.nodes)
        first, *others = self.nodes
        first.bootstrap()
        sql(first.admin_url, f"CREATE USER haproxy@'{HOST}'")
        for node in others:
            node.start()
        home = lab.scratch()
        self._statistics = home / "statistics"
        (home / "haproxy.cfg").write_text(self._proxy_settings(all_active))
        self.process = lab.spawn(f"{name}-haproxy", [haproxy, "-db", "-f", home / "haproxy.cfg"])
        self.start()

    def _proxy_settings(self, all_active):
        lines = [
            "global",
            "  maxconn 400",
            "  nbthread 1",
            f"  stats socket {self._statistics}",
            "listen galera",
            f"  bind {HOST}:{self.port}",
            "  mode tcp",
            "  balance roundrobin",
            "  timeout connect 10s",
            "  timeout client 1h",
            "  timeout server 1h",
            "  timeout check 10s",
            "  option mysql-check user haproxy post-41",
            "  default-server check inter 2s rise 2 fall 3 on-marked-down shutdown-sessions",
        ]
        for node in self.nodes:
            role = "" if all_active or node is self.nodes[0] else " backup"
            lines.append(f"  server {node.name} {HOST}:{node.port}{role}")
        return "\n".join(lines) + "\n"

    def _proxy_rows(self):
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(str(self._statistics))
            link.sendall(b"show stat\n")
            with link.makefile() as answer:
                return {row["svname"]: row for row in csv.DictReader(answer)}

    def busiest_node(self):
        """The one to which HAProxy has the most connections."""
        rows = self._proxy_rows()
        return max(self.nodes, key=lambda node: int(rows[node.name]["scur"]))

    def restore(self):
        """Start the nodes that are down, and wait until HAProxy has seen them."""
        for node in self.nodes:
            if not node.process.running:
                node.start()
        wait_for(
            "HAProxy to find every node up",
            lambda: all(self._proxy_rows()[node.name]["status"] == "UP" for node in self.nodes),
        )
