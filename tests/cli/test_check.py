import socket
from urllib.parse import urlsplit

import pytest

from tests.cli.samples import CASES
from tests.lab.basics import HOST, free_port, write_ini
from tests.lab.cinder.messages import pool

CINDER = {"database": {"connection": "sqlite://"}}
# For each of the operators' files, the options that get a warning or a failure.
FLAGGED_OPTIONS = {
    "cinder-quorum-stream.conf": "heartbeat_in_pthread",
    "cinder-shared-with-backends.conf": "",
    "nova-mirrored-queues.conf": "workers max_attempts",
    "nova-misspelt-quorum.conf": "workers rabbit_quorum_queues",
    "nova-old-names.conf": "enabled_filters scheduler_default_filters scheduler_host_subset_size "
    "scheduler_max_attempts ram_weight_multiplier driver rabbit_hosts kombu_ssl_ca_certs",
    "nova-prefilters.conf.d": "workers query_placement_for_availability_zone",
    "nova-quorum-stream.conf": "workers heartbeat_in_pthread",
    "nova-single-node.conf": "workers",
    "nova-third-party-filter.conf": "available_filters:",
    "nova-tls-in-url.conf": "use_journal workers",
}


def findings(result, verdict):
    return [
        f"{each['detail']} // {each['fix']}" for each in result.json["checks"] if each["verdict"] == verdict
    ]


@pytest.fixture
def offline(schedsvc, tmp_path, monkeypatch):
    def check(*layers, path=None):
        path = path or write_ini(tmp_path / "some.conf", *layers)
        argv = ("check", "--offline", "--config-dir" if path.is_dir() else "--config-file", path)
        with monkeypatch.context() as patch:
            patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("--offline connected"))
            result = schedsvc(*argv, "--json")
            assert schedsvc(*argv).status == result.status
        return result

    return check


@pytest.mark.parametrize("path", sorted((CASES / "conf").iterdir()), ids=lambda path: path.name)
def test_operators_files_are_detected_and_checked(offline, path):
    result = offline(path=path)
    assert result.json["service"] == path.name.partition("-")[0]
    flagged = findings(result, "warn") + findings(result, "fail")
    assert [each.split()[1] for each in flagged] == FLAGGED_OPTIONS[path.name].split()
    assert result.status == ("third-party" in path.name)
    assert "dummy" not in result.out


@pytest.mark.parametrize(
    ("section", "option", "value", "expected"),
    [
        ("DEFAULT", "scheduler_default_filters", "CapacityFliter", "nearest valid name is CapacityFilter"),
        ("DEFAULT", "capacity_weight_multiplier", "lots", "'lots' is not valid"),
        ("DEFAULT", "transport_url", "kafka://u:hunter2@x/", "use rabbit://"),
        ("database", "connection", "hunter2", "is not a database URL"),
        ("schedsvc", "metrics_port", "70000", "metrics_port"),
    ],
)
def test_what_would_stop_the_daemon_fails_once(offline, section, option, value, expected):
    result = offline(CINDER, {section: {option: value}})
    (failure,) = findings(result, "fail")
    assert (result.status, result.json["ok"]) == (1, False)
    assert expected in failure
    assert "hunter2" not in result.out


@pytest.mark.parametrize(
    ("section", "option", "value", "expected"),
    [
        ("DEFAULT", "scheduler_default_filter", "CapacityFilter", "did you mean scheduler_default_filters?"),
        ("DEFAULT", "capacity_wieght_multiplier", "2", "did you mean capacity_weight_multiplier?"),
        ("DEFAULT", "volume_number_multiplier", "2", "only VolumeNumberWeigher reads it"),
        ("schedsvc", "metric_port", "9000", "did you mean metrics_port?"),
        ("schedsvc", "scheduler_max_attempts", "9", "move it to [DEFAULT]"),
        ("oslo_messaging_rabbit", "rabbit_quorum_queues", "true", "all of the cloud's services at once"),
        ("lvm", "filter_function", "volume.size < 5", "DriverFilter is not enabled"),
        ("lvm", "goodness_function", "1 and 1 and 0", "reads only two operands"),
        ("lvm", "goodness_function", "(1 +", "cannot be parsed"),
    ],
)
def test_what_does_nothing_or_differs_from_stock_is_a_warning(offline, section, option, value, expected):
    result = offline(
        CINDER,
        {"DEFAULT": {"scheduler_default_weighers": "GoodnessWeigher,CapacityWeigher"}},
        {section: {option: value}},
    )
    (warning,) = findings(result, "warn")
    assert result.status == 0
    assert expected in warning


def test_other_services_options_and_older_names_get_no_warning(offline):
    other_options = {
        "DEFAULT": {"osapi_volume_workers": 4, "sql_connection": "sqlite://"},
        "keystone_authtoken": {"x": 1},
    }
    assert findings(offline(other_options), "warn") == []


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"[DEFAULT]\nhunter2\n", "my file.conf:2: No ':' or '=' found in assignment //"),
        (b"\xef\xbb\xbf[DEFAULT]\n", "my file.conf:1: the file has a byte-order mark"),
        (b"[DEFAULT]\n# caf\xe9\n", "my file.conf:2: not UTF-8 text"),
        (None, "my file.conf"),
    ],
)
def test_a_file_that_cannot_be_read_fails_with_its_line_number(offline, tmp_path, content, problem):
    if content:
        (tmp_path / "my file.conf").write_bytes(content)
    (failure,) = findings(offline(path=tmp_path / "my file.conf"), "fail")
    assert problem in failure
    assert "hunter2" not in failure


def test_each_server_gets_a_verdict(site, rabbitmq):
    url = urlsplit(rabbitmq.create("check"))
    dead = f"{url.username}:{url.password}@{HOST}:{free_port()}"
    site.backend("a@san", pool(load=0.9, filter_function="capabilities.load > 0.5"))
    site.rows.service("b@old", updated_at=None)

    def check(netloc):
        site.configure(
            transport_url=url._replace(netloc=netloc).geturl(), scheduler_default_filters="DriverFilter"
        )
        return site("check", "--json")

    before = site.rows.our_tables_as_text()
    partly = check(f"{dead},{url.netloc}")
    broker, backend, fraction = findings(partly, "warn")
    assert partly.status == 0
    assert broker.startswith(dead.partition("@")[2])
    assert "b@old is down" in backend
    assert "reads load, now 0.9" in fraction
    assert "the queue cinder-scheduler does not exist yet" in " ".join(findings(check(url.netloc), "ok"))
    assert site.rows.our_tables_as_text() == before
    (refused,) = findings(check(url.netloc.replace(f":{url.password}@", ":hunter2@")), "fail")
    assert "ACCESS_REFUSED" in refused
    assert "hunter2" not in refused
    site.url = f"mysql+pymysql://cinder:hunter2@{HOST}:{free_port()}/cinder"
    unreachable = check(dead)
    assert [each["topic"] for each in unreachable.json["checks"] if each["verdict"] == "fail"] == [
        "broker",
        "database",
    ]
    assert "hunter2" not in unreachable.out
    assert "cannot use the database" in site("explain").err
    rabbitmq.drop(url.geturl())


def test_a_metrics_port_in_use_is_a_warning(site):
    def metrics(port, **more):
        own = {"schedsvc": {"metrics_port": port, **more}}
        write_ini(site.conf, {"database": {"connection": site.url}}, own)
        checked = site("check", "--service", "standalone", "--json").json["checks"]
        return next(f"{each['verdict']} {each['detail']}" for each in checked if each["topic"] == "metrics")

    with socket.create_server((HOST, 0)) as held:
        port = held.getsockname()[1]
        assert metrics(port).startswith(f"warn port {port} of 127.0.0.1 is in use, perhaps by a shadow")
    assert metrics(port) == f"ok port {port} of 127.0.0.1 is free"
