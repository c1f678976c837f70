"""A `schedsvc console` in a process of its own."""

import json
import re
import sys
from http.client import HTTPConnection
from pathlib import Path

from tests.lab.basics import HOST, wait_for

COMMAND = [Path(sys.executable).with_name("schedsvc"), "console"]


class Console:
    def __init__(self, lab, *argv):
        self.process = lab.spawn("console", [*COMMAND, "--port", 0, *argv], {"TMPDIR": lab.folder})
        self.process.wait_for_log("The console is at")
        self.port = int(re.findall(r"The console is at .*:(\d+)/", self.process.log())[-1])
        self.url = f"http://{HOST}:{self.port}"

    def request(self, path, method="GET", **headers):
        connection = HTTPConnection(HOST, self.port, timeout=60)
        try:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response
        finally:
            connection.close()

    def api(self, path):
        """The JSON, once it is no longer pending."""

        def answered():
            return (response := self.request(f"/api/v1{path}")).status != 202 and response

        return json.loads(wait_for(path, answered, step=0.2, alive=[self.process]).text)

    def await_fleets(self, state="fresh"):
        def arrived():
            return {each["capacity_freshness"]["state"] for each in self.api("/overview")["fleets"]} == {
                state
            }

        wait_for(f"{state} figures", arrived, step=0.2)
        return self
