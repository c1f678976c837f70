"""A real Prometheus, and an exporter of CPU times like node_exporter's for it to scrape."""

import json
import time
from urllib.parse import urlencode

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily

from tests.lab.basics import HOST, free_port, program, wait_for
from tests.lab.monitoring import get


class Prometheus:
    def __init__(self, lab, *ports):
        """It scrapes those ports of this machine five times a second."""
        self.port, conf = free_port(), lab.folder / "prometheus.yml"
        targets = [{"targets": [f"{HOST}:{port}" for port in ports]}]
        job = {"job_name": "lab", "honor_labels": True, "static_configs": targets}
        conf.write_text(json.dumps({"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}))
        self.url = f"http://{HOST}:{self.port}"
        flags = {
            "config.file": conf,
            "storage.tsdb.path": lab.folder / "prometheus-data",
            "web.listen-address": f"{HOST}:{self.port}",
        }
        argv = [program("prometheus", "prometheus"), *(f"--{name}={value}" for name, value in flags.items())]
        self.process = lab.spawn("prometheus", argv)

    def query(self, expression):
        """The series that it gives."""
        status, text = get(self.port, f"/api/v1/query?{urlencode({'query': expression})}")
        if status == 503:
            raise OSError(text)
        assert status == 200, text
        return json.loads(text)["data"]["result"]

    def await_series(self, expression):
        return wait_for(expression, lambda: self.query(expression), ignore=OSError, alive=[self.process])


class CpuExporter:
    def __init__(self, loads):
        """`loads` has the busy share of each `instance`."""
        self._loads, self._began = loads, time.monotonic()
        (registry := CollectorRegistry()).register(self)
        self._server, _ = start_http_server(0, HOST, registry)
        self.port = self._server.server_port

    def collect(self):
        family = CounterMetricFamily("node_cpu_seconds", "", labels=["instance", "cpu", "mode"])
        for instance, load in self._loads.items():
            family.add_metric([instance, "0", "idle"], (1 - load) * (time.monotonic() - self._began))
        yield family

    def close(self):
        self._server.shutdown()
        self._server.server_close()
