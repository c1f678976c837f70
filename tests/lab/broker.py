"""RabbitMQ: a private node, or one given by URL. Virtual hosts are made through its management API."""

import base64
import contextlib
import json
import os
import urllib.parse
import urllib.request
import uuid

import amqp
import trustme
from oslo_config import cfg

from tests.lab.basics import HOST, free_port, listening, program, wait_for
from tests.lab.processes import Server

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def connect(url):
    """An open py-amqp connection to a rabbit:// URL. Of several hosts, it takes the first that answers."""
    parts = urllib.parse.urlsplit(url)
    *others, last = (urllib.parse.urlsplit(f"//{each}") for each in parts.netloc.split(","))

    def log_in(host):
        connection = amqp.Connection(
            f"{host.hostname}:{host.port or 5672}",
            urllib.parse.unquote(host.username),
            urllib.parse.unquote(host.password),
            virtual_host=parts.path[1:] or "/",
        )
        connection.connect()
        return connection

    for host in others:
        with contextlib.suppress(OSError):
            return log_in(host)
    return log_in(last)


def messaging_conf(*files):
    """Options for an oslo.messaging client in the test's own process."""
    conf = cfg.ConfigOpts()
    conf([], default_config_files=list(map(str, files)), default_config_dirs=[])
    return conf


def queue_state(url, queue):
    """(ready messages, consumers) of a queue; (0, 0) if there is no such queue."""
    with connect(url) as connection:
        try:
            found = connection.channel().queue_declare(queue, passive=True)
        except amqp.NotFound:
            return 0, 0
        return found.message_count, found.consumer_count


class Broker(Server):
    """A node that is already running, reached as an administrator."""

    def __init__(self, url, api_url=None):
        self._parts = urllib.parse.urlsplit(url)
        self.host, self.port = self._parts.hostname, self._parts.port or 5672
        self._api_url = api_url or f"http://{self.host}:15672"
        self._made = []

    def api(self, method, path, body=None):
        login = urllib.parse.unquote(f"{self._parts.username}:{self._parts.password}")
        request = urllib.request.Request(
            f"{self._api_url}/api/{path}",
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={
                "Authorization": "Basic " + base64.b64encode(login.encode()).decode(),
                "Content-Type": "application/json",
            },
        )
        with DIRECT.open(request, timeout=120) as reply:
            return json.loads(reply.read() or "null")

    def url(self, name):
        return f"rabbit://{self._parts.netloc}/{name}"

    def create(self, prefix="test", tracing=False):
        """Make an empty virtual host with a name of its own, and give its transport URL.

        With `tracing`, the exchange amq.rabbitmq.trace gets a copy of every message.
        """
        name = f"{prefix}_{uuid.uuid4().hex[:8]}"
        self.api("PUT", f"vhosts/{name}", {"tracing": tracing})
        rights = dict.fromkeys(("configure", "write", "read"), ".*")
        self.api("PUT", f"permissions/{name}/{self._parts.username}", rights)
        self._made.append(name)
        return self.url(name)

    def drop(self, url):
        name = url.rpartition("/")[2]
        self.api("DELETE", f"vhosts/{name}")
        self._made.remove(name)

    def close(self):
        for name in [] if self.process else list(self._made):
            self.drop(self.url(name))

    def start(self):
        self.process.start()
        wait_for(
            "the broker",
            lambda: listening(self.port) and self.api("GET", "whoami"),
            timeout=300,
            step=0.25,
            ignore=OSError,
            alive=[self.process],
        )


class Erlang:
    """A port mapper and a cookie. Nodes that share them can form a cluster."""

    def __init__(self, lab, name, programs=None):
        """`programs` is the folder with erl and rabbitmq-server, if they are not Debian's."""
        folders = [programs] if programs else []
        # Unlike Debian's wrapper on the PATH, this script does not switch to the system's account.
        self.server = program("rabbitmq-server", "rabbitmq-server", *folders, "/usr/lib/rabbitmq/bin")
        port = free_port()
        # Left to open its own socket, epmd listens on ::1 too, whatever address it is given.
        listener = [program("systemd-socket-activate", "systemd"), "--listen", f"{HOST}:{port}"]
        epmd = lab.spawn(
            f"{name}-epmd", [*listener, program("epmd", "erlang-base"), "-systemd", "-port", port]
        )
        wait_for("epmd", lambda: listening(port), alive=[epmd])
        self.env = {
            "HOME": lab.scratch(),
            "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
            "ERL_EPMD_PORT": port,
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        }


class RabbitMQ(Broker):
    def __init__(self, lab, name="rabbitmq", tls=False, erlang=None, settings=""):
        """With `tls` it also listens on `tls_port`, with a certificate signed by `ca_file`."""
        erlang = erlang or Erlang(lab, name)
        port, api_port, node_port = (free_port() for _ in range(3))
        super().__init__(f"rabbit://lab:lab@{HOST}:{port}/", f"http://{HOST}:{api_port}")
        self.node_name = f"{name}@localhost"
        home = lab.scratch()
        (home / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {HOST}:{port}\ndefault_user = lab\ndefault_pass = lab\n"
            f"management.tcp.ip = {HOST}\nmanagement.tcp.port = {api_port}\n"
            "management.disable_stats = true\nmanagement_agent.disable_metrics_collector = true\n"
            + settings
            + (self._tls_settings(home) if tls else "")
        )
        (home / "plugins").write_text("[rabbitmq_management].\n")
        env = {
            **erlang.env,
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": self.node_name,
            "RABBITMQ_DIST_PORT": node_port,
            "RABBITMQ_CONF_ENV_FILE": home / "none",
            "RABBITMQ_CONFIG_FILE": home / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": home / "none.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": home / "plugins",
            "RABBITMQ_MNESIA_BASE": home / "data",
            "RABBITMQ_LOG_BASE": home,
            "RABBITMQ_LOGS": "-",
        }
        self.process = lab.spawn(name, [erlang.server], env)
        self.start()

    def _tls_settings(self, home):
        authority, self.tls_port, self.ca_file = trustme.CA(), free_port(), home / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert(HOST, "localhost").private_key_and_cert_chain_pem.write_to_path(home / "own.pem")
        files = "".join(f"ssl_options.{kind}file = {home}/own.pem\n" for kind in ("cert", "key"))
        return f"listeners.ssl.1 = {HOST}:{self.tls_port}\n{files}"
