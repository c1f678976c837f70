"""A configuration that cannot be honoured stops start-up with one line."""

import subprocess

import pytest
from oslo_config import cfg

from schedsvc.cinder import options
from schedsvc.cinder.frontend import CinderFrontend
from schedsvc.config.loading import ConfigError
from schedsvc.service.process import Process
from tests.cinder.in_process import InProcessScheduler
from tests.lab.basics import HOST, free_port, write_ini
from tests.lab.cinder.site import COMMAND

PASSWORD = "hunter2"


@pytest.fixture
def conf_file(tmp_path):
    def write(section, **values):
        usable = {
            "DEFAULT": {"transport_url": f"rabbit://me:{PASSWORD}@{HOST}:{free_port()}/"},
            "database": {"connection": f"sqlite:///{tmp_path}/cinder.db"},
        }
        return str(write_ini(tmp_path / "cinder.conf", usable, {section: values}))

    return write


def set_up(path):
    process = Process("cinder", options.register, ["--config-file", path])
    return CinderFrontend(process.read_options(cfg.ConfigOpts()))


@pytest.mark.parametrize(
    ("section", "option", "value", "advice"),
    [
        ("DEFAULT", "scheduler_default_filters", "CapacityFliter", "nearest valid name is CapacityFilter"),
        ("DEFAULT", "scheduler_default_weighers", "capacityweigher", "nearest valid name is CapacityWeigher"),
        ("DEFAULT", "scheduler_weight_handler", "my.StochasticHostWeightHandler", "weights.stochastic.Stoch"),
        (
            "DEFAULT",
            "scheduler_driver",
            "site.FilterScheduler",
            "cinder.scheduler.filter_scheduler.FilterScheduler",
        ),
        ("DEFAULT", "scheduler_host_manager", "site.Hosts", "cinder.scheduler.host_manager.HostManager"),
        ("DEFAULT", "scheduler_manager", "site.Manager", "cinder.scheduler.manager.SchedulerManager"),
        ("DEFAULT", "quota_driver", "site.Quota", "cinder.quota.DbQuotaDriver"),
        ("DEFAULT", "scheduler_max_attempts", "three", "not valid"),
        ("DEFAULT", "scheduler_max_attempts", "0", "greater than or equal to 1"),
        ("DEFAULT", "capacity_weight_multiplier", "1,5", "not valid"),
        ("DEFAULT", "capacity_weight_multiplier", "nan", "a finite number"),
        ("DEFAULT", "max_over_subscription_ratio", "lots", "not valid"),
        ("DEFAULT", "backup_use_same_host", "maybe", "not valid"),
        ("nova", "interface", "internalURL", "nearest valid name is internal"),
        ("schedsvc", "prefetch", "-1", "greater than or equal to 1"),
        ("oslo_messaging_rabbit", "heartbeat_rate", "fast", "not valid"),
        ("oslo_messaging_rabbit", "rabbit_stream_fanout", "true", "rabbit_transient_quorum_queue"),
        ("oslo_messaging_notifications", "retry", "often", "not valid"),
    ],
)
def test_the_line_names_the_option_the_value_and_the_way_out(conf_file, section, option, value, advice):
    with pytest.raises(ConfigError) as caught:
        set_up(conf_file(section, **{option: value}))
    (line,) = str(caught.value).splitlines()
    assert line.startswith(f"[{section}] {option}: ")
    assert value in line
    assert advice in line


@pytest.mark.parametrize(
    ("section", "option", "value"),
    [
        ("database", "connection", None),
        ("database", "connection", f"cinder:{PASSWORD}@db"),
        ("database", "connection", f"oracle+nothing://cinder:{PASSWORD}@{HOST}/cinder"),
        ("database", "connection", f"mysql+pymysql://cinder:x${PASSWORD}@{HOST}/cinder"),
        ("DEFAULT", "transport_url", f"kafka://me:{PASSWORD}@{HOST}/"),
        ("DEFAULT", "transport_url", f"rabbit://me:{PASSWORD}@{HOST}:port/"),
        ("DEFAULT", "transport_url", f"rabbit://me:x${PASSWORD}@{HOST}/"),
    ],
)
def test_a_bad_url_is_named_without_its_password(conf_file, caplog, section, option, value):
    with pytest.raises(ConfigError, match=rf"\[{section}\] {option}") as caught:
        set_up(conf_file(section, **{option: value}))
    assert PASSWORD not in str(caught.value) + caplog.text


def test_a_byte_order_mark_is_named(tmp_path):
    (path := tmp_path / "cinder.conf").write_text("\ufeff[DEFAULT]\n")
    with pytest.raises(ConfigError, match=r"cinder\.conf.*byte-order mark"):
        set_up(str(path))


def test_unknown_options_are_ignored(conf_file):
    set_up(conf_file("DEFAULT", scheduler_host_subset="$what", volume_type="a,b"))


def test_the_command_prints_one_line_and_fails(conf_file, tmp_path):
    for path, words in (
        (conf_file("DEFAULT", scheduler_default_filters="Capacity"), "'Capacity' is not a known filter"),
        (tmp_path / "absent.conf", "absent.conf"),
    ):
        done = subprocess.run([COMMAND, "--config-file", path], capture_output=True, text=True, timeout=120)
        (line,) = (done.stdout + done.stderr).splitlines()
        assert (done.returncode, line.startswith("schedsvc-cinder: "), words in line) == (1, True, True)


def test_a_service_too_old_to_talk_to_is_named(rows):
    rows.service("relic@lvm", object_current_version=None)
    with pytest.raises(ConfigError, match=r"cinder-volume on 'relic@lvm'.*service remove"):
        InProcessScheduler(rows)


def test_an_unusable_json_file_keeps_its_last_good_content(rows, tmp_path):
    path = tmp_path / "options.json"
    watched = InProcessScheduler(rows, scheduler_json_config_location=str(path)).state.settings.json_config
    seen = [watched.read()]
    for text in ('{"a": 1}', '{"a": ', "[]", '\ufeff{"a": 22}'):
        path.write_text(text)
        seen.append(watched.read())
    path.unlink()
    assert [*seen, watched.read()] == [{}, {"a": 1}, {"a": 1}, {"a": 1}, {"a": 22}, {"a": 22}]
