"""Three RabbitMQ 4 nodes in a cluster."""

import json

from tests.lab.basics import HOST, wait_for
from tests.lab.broker import Erlang, RabbitMQ
from tests.lab.environments import conda_forge


def _virtual_host(url):
    return url.rpartition("/")[2]


class BrokerCluster:
    """Its transport URLs name all three nodes."""

    def __init__(self, lab, name="rabbitmq"):
        self._lab = lab
        self._programs = conda_forge("rabbitmq-server", "4.2", "rabbitmq-server") / "bin"
        self._erlang = Erlang(lab, name, self._programs)
        self.nodes = []
        settings = "cluster_formation.peer_discovery_backend = classic_config\n"
        for number in (1, 2, 3):
            # Each node knows only of those before it, so that none waits for one that is yet to start.
            settings += f"cluster_formation.classic_config.nodes.{number} = {name}{number}@localhost\n"
            self.nodes.append(RabbitMQ(lab, f"{name}{number}", erlang=self._erlang, settings=settings))

    def _running_node(self):
        return next(node for node in self.nodes if node.process.running)

    def create(self, prefix="test"):
        hosts = ",".join(f"lab:lab@{HOST}:{node.port}" for node in self.nodes)
        return f"rabbit://{hosts}/{_virtual_host(self._running_node().create(prefix))}"

    def drop(self, url):
        self._running_node().api("DELETE", f"vhosts/{_virtual_host(url)}")

    def leader(self, url, queue):
        """The node that leads a quorum queue. Waits until the queue has a member online on every node."""

        def leader_of_all():
            found = self._running_node().api("GET", f"queues/{_virtual_host(url)}/{queue}")
            return len(found.get("online", ())) == len(self.nodes) and found.get("leader")

        name = wait_for(f"every member of {queue}", leader_of_all, step=0.5, ignore=OSError)
        return next(node for node in self.nodes if node.node_name == name)

    def consumers(self, url, queue):
        """How many of a queue's consumers are connected to each node."""
        command = [self._programs / "rabbitmqctl", "--node", self._running_node().node_name, "list_consumers"]
        command += ["--vhost", _virtual_host(url), "--formatter", "json"]
        listed = json.loads(self._lab.run("rabbitmqctl", command, {**self._erlang.env, "LC_ALL": "C.UTF-8"}))
        channels = [each["channel_pid"] for each in listed if each["queue_name"] == queue]
        return {node: sum(node.node_name in channel for channel in channels) for node in self.nodes}

    def restore(self):
        """Start the nodes that are down."""
        for node in self.nodes:
            if not node.process.running:
                node.start()
