"""MariaDB, MySQL and PostgreSQL servers: private ones, or ones given by URL."""

import os
import pwd
import signal
import uuid
from pathlib import Path

import sqlalchemy as sa

from tests.lab.basics import HOST, free_port, program, wait_for
from tests.lab.environments import conda_forge
from tests.lab.processes import Server


def sql(url, statement, **parameters):
    """Run one statement (with :name parameters) on a connection of its own, and give its rows."""
    engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        result = connection.execute(sa.text(statement), parameters)
        return result.all() if result.returns_rows else []


def unprivileged_user():
    """The id to run a server under when the tests run as root, and otherwise None."""
    return pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None


class DatabaseServer(Server):
    """A server that is already running, reached as a user who may create databases."""

    def __init__(self, url):
        self.admin_url = sa.make_url(url)
        self.host, self.port = self.admin_url.host, self.admin_url.port
        self._made = []

    def url(self, name):
        return self.admin_url.set(database=name).render_as_string(hide_password=False)

    def create(self, prefix="test"):
        """Make an empty database with a name of its own, and give its URL."""
        name = f"{prefix}_{uuid.uuid4().hex[:8]}"
        charset = "" if self._is_postgresql else " CHARACTER SET utf8"
        sql(self.admin_url, f"CREATE DATABASE {name}{charset}")
        self._made.append(name)
        return self.url(name)

    def drop(self, url):
        name = sa.make_url(url).database
        sql(self.admin_url, f"DROP DATABASE {name}" + (" WITH (FORCE)" if self._is_postgresql else ""))
        self._made.remove(name)

    def close(self):
        for name in [] if self.process else list(self._made):
            self.drop(self.url(name))

    def start(self):
        self.process.start()
        wait_for(
            "a database connection",
            lambda: sql(self.admin_url, "SELECT 1"),
            ignore=sa.exc.DBAPIError,
            alive=[self.process],
        )

    @property
    def _is_postgresql(self):
        return self.admin_url.get_backend_name() == "postgresql"


class MySQLFamily(DatabaseServer):
    """What MariaDB, MySQL and a Galera node have in common. The administrator is lab:lab."""

    def __init__(self, lab, user=None):
        # Without ssl_disabled, PyMySQL loads the system's CA bundle for every connection.
        super().__init__(f"mysql+pymysql://lab:lab@{HOST}:{free_port()}/?charset=utf8&ssl_disabled=true")
        self.home = home = lab.scratch(user)
        self.file_options = [
            "--no-defaults",
            f"--datadir={home}/data",
            f"--user={pwd.getpwuid(user or os.geteuid()).pw_name}",
            f"--tmpdir={home}",
        ]
        self.server_options = [
            *self.file_options,
            f"--bind-address={HOST}",
            f"--port={self.port}",
            f"--socket={home}/socket",
            "--skip-name-resolve",
            "--max-connections=500",
            "--innodb-buffer-pool-size=256M",
            "--innodb-flush-log-at-trx-commit=2",
        ]
        self.create_administrator = f"--init-file={home}/init.sql"
        (home / "init.sql").write_text(
            f"CREATE USER IF NOT EXISTS lab@'{HOST}' IDENTIFIED BY 'lab';\n"
            f"GRANT ALL ON *.* TO lab@'{HOST}' WITH GRANT OPTION;\n"
        )


class MariaDB(MySQLFamily):
    def __init__(self, lab, name="mariadb"):
        super().__init__(lab)
        server, install = (program(tool, "mariadb-server") for tool in ("mariadbd", "mariadb-install-db"))
        lab.run(f"{name}-install", [install, *self.file_options, "--skip-test-db"])
        self.process = lab.spawn(name, [server, *self.server_options, self.create_administrator])
        self.start()


class MySQL(MySQLFamily):
    """MySQL 8.4 with its own default login, caching_sha2_password, on connections without TLS."""

    def __init__(self, lab, name="mysql"):
        super().__init__(lab)
        server = conda_forge("mysql-server", "8.4", "mysqld") / "bin/mysqld"
        lab.run(f"{name}-install", [server, *self.file_options, "--initialize-insecure"])
        options = [self.create_administrator, "--mysqlx=OFF", "--skip-log-bin", "--performance-schema=OFF"]
        self.process = lab.spawn(name, [server, *self.server_options, *options])
        self.start()


class PostgreSQL(DatabaseServer):
    # On SIGTERM it would wait for its clients to leave.
    stop_signal = signal.SIGINT

    def __init__(self, lab, name="postgresql"):
        super().__init__(f"postgresql+psycopg2://lab@{HOST}:{free_port()}/postgres")
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        initdb, server = (program(tool, "postgresql", *folders) for tool in ("initdb", "postgres"))
        # PostgreSQL refuses to run as root.
        user = unprivileged_user()
        data = lab.scratch(user) / "data"
        setup = ["--username=lab", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        lab.run(f"{name}-install", [initdb, "-D", data, *setup], user=user)
        options = ["-h", HOST, "-p", self.port, "-k", "", "-c", "fsync=off"]
        # Shared memory kept in the data folder goes with it, however the server ends.
        options += ["-c", "dynamic_shared_memory_type=mmap"]
        self.process = lab.spawn(name, [server, "-D", data, *options], user=user)
        self.start()

    def close(self):
        self.stop()
