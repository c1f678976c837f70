"""Logging and signals, as deployment tools and operators use them on any OpenStack service."""

import importlib.util
import re
import shutil
import signal
from pathlib import Path

import pytest
from oslo_config import cfg

from schedsvc.cinder import options
from schedsvc.config.loading import ConfigError
from schedsvc.service import logs
from schedsvc.service.process import Process
from tests.lab.basics import wait_for, write_ini
from tests.lab.monitoring import await_ready

PLUGIN = Path(__file__).parents[1] / "standalone/outside/acme_scheduling.py"
JOURNAL = {"DEFAULT": {"use_journal": True}}


def logging_file(path, *loggers, level="INFO"):
    """In the shape of OpenStack-Helm's: only the named loggers are printed."""
    named = {f"logger_{name}": {"level": level, "handlers": "stdout", "qualname": name} for name in loggers}
    rest = {
        "loggers": {"keys": ",".join(["root", *loggers])},
        "handlers": {"keys": "stdout,null"},
        "formatters": {"keys": "context"},
        "logger_root": {"level": "WARNING", "handlers": "null"},
        "handler_null": {"class": "logging.NullHandler", "args": "()"},
        "handler_stdout": {"class": "StreamHandler", "args": "(sys.stdout,)", "formatter": "context"},
        "formatter_context": {"class": "oslo_log.formatters.ContextFormatter"},
    }
    return {"DEFAULT": {"log_config_append": write_ini(path, named, rest)}}


def complaints(log):
    return [line for line in log.splitlines() if re.search(" (WARNING|ERROR|CRITICAL) ", line)]


def test_a_logging_file_that_names_only_the_service_gets_our_lines_once(daemon, tmp_path):
    process = daemon.start(logging_file(tmp_path / "logging.conf", daemon.project))
    daemon.refuse()
    process.wait_for_log("NoValidHost for")

    daemon.reload(logging_file(tmp_path / "both.conf", *{daemon.project, "schedsvc"}, level="DEBUG"))
    daemon.place()
    process.wait_for_log("successfully scheduled")
    assert (process.log().count("successfully scheduled"), " DEBUG schedsvc." in process.log()) == (1, True)


def test_signals_with_use_journal(daemon):
    assert not importlib.util.find_spec("systemd"), "with systemd-python this would log to the real journal"
    process = daemon.start(JOURNAL)
    assert "systemd-python is not installed, so the log goes to standard error" in process.log()
    await_ready(daemon.port)

    process.signal(signal.SIGUSR2)
    process.wait_for_log("transport_url = ***")
    assert all(
        part in process.log() for part in ("Guru Meditation", "product = schedsvc", "in _serve_requests")
    )
    assert "lab:lab@" not in process.log()
    daemon.place()

    daemon.reload(daemon.other_weighers)
    assert not re.search("Ignoring change|Restart the scheduler", process.log())
    daemon.reload({"schedsvc": {"prefetch": 7}})
    process.wait_for_log("Restart the scheduler to apply the change of [schedsvc] prefetch\n")

    before = len(process.log())
    assert process.stop() == 0
    assert complaints(process.log()[before:]) == []


def test_with_systemd_python_entries_go_to_the_journal_under_the_commands_name(standalone, tmp_path):
    (tmp_path / "systemd").mkdir()
    (tmp_path / "systemd/journal.py").write_text(
        "def send(message, **fields):\n    print('JOURNAL', fields['SYSLOG_IDENTIFIER'], message)\n"
    )
    standalone.env = {"PYTHONPATH": tmp_path}
    lines = [line for line in standalone.start(JOURNAL).log().splitlines() if "Ready" in line]
    assert [line.split()[:2] for line in lines] == [["JOURNAL", "schedsvc"]]


def test_a_report_goes_to_its_folder_on_a_signal_or_a_touch(standalone, tmp_path):
    (trigger := tmp_path / "trigger").touch()
    process = standalone.start({"oslo_reports": {"log_dir": tmp_path, "file_event_handler": trigger}})
    for ask in (trigger.touch, lambda: process.signal(signal.SIGUSR2)):
        ask()
        (report,) = wait_for("a report", lambda: list(tmp_path.glob("*-scheduler_gurumeditation_*")))
        wait_for("its text", lambda report=report: "Guru Meditation" in report.read_text())
        report.unlink()


def test_sighup_says_that_a_reinstalled_plugin_takes_a_restart(standalone, tmp_path):
    installed, metadata = Path(shutil.copy(PLUGIN, tmp_path)), tmp_path / "acme-1.dist-info"
    write_ini(
        metadata / "entry_points.txt",
        {"schedsvc.volume.filters": {"CoolFilter": f"{PLUGIN.stem}:CoolFilter"}},
    )
    (metadata / "METADATA").write_text("Name: acme\nVersion: 1\n")
    standalone.env = {"PYTHONPATH": tmp_path}
    process = standalone.start({"schedsvc": {"volume_filters": "CoolFilter"}})
    standalone.reload({})
    assert "but not the code" not in process.log()
    installed.write_text(installed.read_text() + "# The next version.\n")
    for count in (1, 2):
        standalone.reload({})
        assert process.log().count("but not the code: acme_scheduling changed on disk") == count
    standalone.place()


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"log_config_append": "absent.conf"}, "log_config_append: cannot read absent.conf"),
        ({"log_config_append": "cinder.conf"}, r"cinder.conf needs a section \[loggers\]"),
        ({"use_syslog": True, "syslog_log_facility": "LOCAL9"}, "'LOCAL9' is not a syslog facility"),
    ],
)
def test_logging_options_that_would_stop_start_up_are_named(tmp_path, monkeypatch, values, words):
    monkeypatch.chdir(tmp_path)
    argv = ["--config-file", str(write_ini(tmp_path / "cinder.conf", {"DEFAULT": values}))]
    with pytest.raises(ConfigError, match=words):
        logs.check(Process("cinder", options.register, argv).read_options(cfg.ConfigOpts()))
