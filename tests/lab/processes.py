"""Child processes with log files, which never outlive the tests."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from signal import SIGKILL, SIGTERM

from tests.lab.basics import HOST, unavailable, wait_for

open_labs = []


def _environment(extra):
    given = {name: str(value) for name, value in (extra or {}).items()}
    return {**os.environ, "NO_PROXY": HOST, "no_proxy": HOST, "PYTHONUNBUFFERED": "1", **given}


class Process:
    """One command in a process group of its own. It can be started again after it has ended."""

    def __init__(self, lab, name, argv, env=None, user=None):
        self.name, self.argv, self.env, self._user = name, argv, env, user
        self.log_path = lab.folder / f"{name}.log"
        self._lab, self._child, self._log_start, self._guarded = lab, None, 0, False

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    def start(self):
        if self.running:
            return self
        self.kill()
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                [str(part) for part in self.argv],
                env=_environment(self.env),
                cwd="/" if self._user else self._lab.folder,
                user=self._user,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._lab.tell_guard(f"+{self.pid}")
        self._guarded = True
        return self

    def signal(self, number):
        """Signal the main process only."""
        self._child.send_signal(number)

    def wait(self, timeout=120):
        """Wait until the process ends by itself, and give its exit status."""
        self._child.wait(timeout)
        return self.kill()

    def stop(self, timeout=30, number=SIGTERM):
        """Ask the process to end, kill it after `timeout` seconds, and give its exit status."""
        if self.running:
            self.signal(number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(timeout)
        return self.kill()

    def kill(self):
        """SIGKILL for the whole group."""
        if self._guarded:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, SIGKILL)
            self._lab.tell_guard(f"-{self.pid}")
            self._guarded = False
        return self._child.wait() if self._child else None

    def log(self):
        """Standard output and error since the latest start."""
        with self.log_path.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def wait_for_log(self, text, count=1, timeout=120):
        wait_for(
            f"{text!r} in {self.log_path}", lambda: self.log().count(text) >= count, timeout, alive=[self]
        )

    def rss_mib(self):
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


class Lab:
    """A folder for configuration and logs, and the processes started in it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.processes = {}
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("guard.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        open_labs.append(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __getitem__(self, name):
        return self.processes[name]

    def tell_guard(self, line):
        print(line, file=self._guard.stdin, flush=True)

    def spawn(self, name, argv, env=None, user=None):
        """Start a process, in place of any earlier one of that name."""
        if name in self.processes:
            self.processes[name].kill()
        self.processes[name] = Process(self, name, argv, env, user)
        return self.processes[name].start()

    def run(self, name, argv, env=None, user=None, timeout=600):
        """Run a command that must succeed, and give its output."""
        process = self.spawn(name, argv, env, user)
        if status := process.wait(timeout):
            raise RuntimeError(f"{name} exited with {status}:\n{process.log()[-4000:]}")
        return process.log()

    def scratch(self, user=None):
        """A folder with a short path for bulky data. Unlike the logs, it goes when the lab closes."""
        folder = Path(tempfile.mkdtemp(prefix="schedsvc-lab-"))
        self.tell_guard(folder)
        if user is not None:
            os.chown(folder, user, -1)
        return folder

    def close(self):
        if self not in open_labs:
            return
        open_labs.remove(self)
        for process in reversed(self.processes.values()):
            process.kill()
        self._guard.stdin.close()
        self._guard.wait()


class Server:
    """A server with `start` and a process of ours, or one given by URL, which has neither."""

    process = None
    stop_signal = SIGTERM

    def stop(self):
        if not self.process:
            unavailable("this test stops a server, so it cannot use one given by URL")
        self.process.stop(60, self.stop_signal)

    @contextlib.contextmanager
    def away(self):
        self.stop()
        try:
            yield
        finally:
            self.start()
