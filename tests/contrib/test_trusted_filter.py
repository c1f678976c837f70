"""TrustedFilter, against an attestation service over TLS on loopback."""

import pytest
import trustme

from schedsvc.config.loading import ConfigError
from tests.lab.basics import HOST
from tests.standalone.bench import SMALL, Bench, Refused, message, node


@pytest.fixture
def cloud(service, tmp_path):
    def make(**changes):
        options = {
            "attestation_api_url": f"https://{HOST}:{service.server_port}/v1",
            "attestation_server_ca_file": tmp_path / "ca.pem",
            "attestation_auth_blob": "open-sesame",
            **changes,
        }
        b = Bench(tmp_path, {"schedsvc": {"compute_filters": "TrustedFilter"}, "trusted_computing": options})
        return b.hosts("compute", good=node(), bad=node(memory_mb=9000), unlisted=node(memory_mb=9999))

    return make


def question(level):
    specs = {"trust:trusted_host": level} if level else {}
    return {"topic": "compute", "request": {"id": "s", "flavor": {**SMALL, "extra_specs": specs}}}


def chosen(b, level):
    try:
        return b.send("select_destinations", question(level))[0]["host"]
    except Refused:
        return None


def test_the_spec_must_equal_the_level_and_levels_are_cached(cloud, service):
    b = cloud()
    assert (chosen(b, None), service.asked) == ("unlisted", [])
    assert [chosen(b, level) for level in ("trusted", "untrusted", "Trusted")] == ["good", "unlisted", None]
    assert service.asked == [("/v1/PollHosts", "open-sesame", {"hosts": ["bad", "good", "unlisted"]})]


def test_the_historical_options_make_the_url(cloud, service):
    b = cloud(attestation_api_url=None, attestation_server=HOST, attestation_port=service.server_port)
    assert chosen(b, "trusted") == "good"
    assert service.asked[0][0] == "/OpenAttestationWebServices/V1.0/PollHosts"


@pytest.mark.parametrize(("timeout", "age", "then"), [(None, 61, "bad"), (0, 0, "bad"), (900, 61, "good")])
def test_a_level_expires_that_long_after_it_was_verified(cloud, service, timeout, age, then):
    b, service.age = cloud(attestation_auth_timeout=timeout), age
    assert chosen(b, "trusted") == "good"
    service.levels = {"good": "untrusted", "bad": "trusted"}
    assert chosen(b, "trusted") == then


@pytest.mark.parametrize(
    "override",
    [
        (500, b'{"hosts": [{"host_name": "good", "trust_lvl": "trusted", "vtime": "2020-01-01"}]}'),
        (307, b""),
        (200, b"<html>"),
        (200, b'{"hosts": [7, {"host_name": "good", "trust_lvl": "trusted", "vtime": "never"}]}'),
    ],
)
def test_no_usable_answer_means_untrusted(cloud, service, override, caplog):
    service.override = override
    assert (chosen(cloud(), "trusted"), len(service.asked)) == (None, 1)
    assert "open-sesame" not in caplog.text


def test_a_certificate_from_another_authority_is_not_believed(cloud, service, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    assert (chosen(cloud(), "trusted"), service.asked) == (None, [])


def test_a_slow_service_holds_up_no_other_request(cloud, service):
    b = cloud()
    service.answering.clear()
    waiting = b.deliver(message("select_destinations", question("trusted")))
    assert (chosen(b, None), b.step(waiting)) == ("unlisted", False)
    service.answering.set()
    assert b.result(waiting)[0]["host"] == "good"


@pytest.mark.parametrize(
    "changes",
    [
        {"attestation_api_url": f"http://{HOST}/v1"},
        {"attestation_api_url": None},
        {"attestation_server_ca_file": "no-such.pem"},
    ],
)
def test_plain_http_or_a_missing_file_stops_start_up(cloud, changes):
    with pytest.raises(ConfigError, match="'TrustedFilter' cannot be set up"):
        cloud(**changes)
