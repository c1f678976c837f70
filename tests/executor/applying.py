"""Run `schedsvc apply` in a process of its own, with only the given credentials."""

import os
import subprocess
import sys
from pathlib import Path

SCHEDSVC = Path(sys.executable).with_name("schedsvc")


class Apply(subprocess.Popen):
    def __init__(self, plan, credentials, *argv):
        others = {key: value for key, value in os.environ.items() if not key.startswith("OS_")}
        env = {**others, **{f"OS_{key.upper()}": value for key, value in credentials.items()}}
        command = [SCHEDSVC, "apply", plan, *map(str, argv)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        super().__init__(command, env=env, text=True, **pipes)
        self.seen = ""

    def until(self, words):
        for line in self.stdout:
            self.seen += line
            if words in line:
                return self
        raise AssertionError(f"it ended without saying {words!r}:\n{self.seen}")

    def finish(self, answer=""):
        """Return the exit status, and all the output as one line."""
        self.stdin.write(answer)
        self.stdin.close()
        with self:
            self.seen += self.stdout.read()
        print(self.seen)
        return self.returncode, " ".join(self.seen.split())
