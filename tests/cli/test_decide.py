import codecs
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.samples import CASES, compute_case, flavor, host, volume_case
from tests.lab.cinder.messages import pool

COMMANDS = ("explain", "fleet", "refresh", "try", "snapshot", "simulate", "decide", "check", "db")


def test_every_case_gets_its_answer_in_json_and_in_text(schedsvc):
    paths = sorted(CASES.glob("*.json"))
    answers = [json.loads(line) for line in schedsvc("decide", "--json", *paths).out.splitlines()]
    expected = [json.loads(path.read_text())["expect"] for path in paths]
    assert [{key: answer[key] for key in ("passing", "chosen")} for answer in answers] == expected
    assert schedsvc("decide", *paths).out.count("Chosen: ") == sum(bool(each["chosen"]) for each in expected)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_json(schedsvc, command):
    shown = schedsvc(command, "--help")
    assert shown.status == 0
    assert "--json" in shown.out
    assert command in schedsvc("--help").out


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(schedsvc, tmp_path, encoding):
    case = volume_case(
        conf={"DEFAULT": {"scheduler_default_filters": " CapacityFilter , CapabilitiesFilter,"}}
    )
    (tmp_path / "case.json").write_bytes(
        codecs.encode(json.dumps(case, indent=2).replace("\n", " \r\n"), encoding)
    )
    assert schedsvc("decide", "--json", tmp_path / "case.json").json["chosen"] == "node@san#main"


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        ([], "the case must be an object"),
        (volume_case(service="network"), "it must be volume or compute"),
        (volume_case(size=-1), "request.size must be a whole number"),
        (volume_case(absent=[{"host": "x"}]), "absent[0].code must be text"),
        (volume_case(hosts=[{"host": "a", "reported_at": "noon"}]), "hosts[0].reported_at must be a time"),
        (
            volume_case(conf={"DEFAULT": {"scheduler_default_filters": "CapacityFliter"}}),
            "name is CapacityFilter",
        ),
        (compute_case(host("a"), host("a")), "hosts[1].host: 'a' is listed twice"),
        (compute_case(host("a", vcpus="many")), "hosts[0].vcpus must be a whole number"),
        (
            compute_case(host("a", placement={"resources": {"VCPU": {}}})),
            "placement.resources.VCPU.capacity must",
        ),
    ],
)
def test_a_bad_case_is_named_and_the_rest_are_decided(schedsvc, saved, case, problem):
    decided = schedsvc("decide", saved(case, "bad.json"), saved(volume_case()))
    assert decided.status == 2
    assert "bad.json: " in decided.err
    assert problem in decided.err
    assert "Chosen: node@san#main" in decided.out


def test_a_tie_and_a_draw_are_not_attributed_to_a_weigher(schedsvc, saved):
    assert "It tied with node@san#b" in schedsvc("decide", saved(volume_case(pool("a"), pool("b")))).text
    hosts, conf = (host("big", 64), host("small")), {"filter_scheduler": {"host_subset_size": 2}}
    texts = [schedsvc("decide", saved(compute_case(*hosts, conf=conf, seed=seed))).text for seed in range(6)]
    assert {("Chosen: small" in text, "A random choice decided: big scored" in text) for text in texts} == {
        (True, True),
        (False, False),
    }


def provider(used, *traits):
    resources = {"VCPU": {"capacity": 32, "used": used, "max_unit": 8}, "MEMORY_MB": {"capacity": 4096}}
    return {"resources": {**resources, "DISK_GB": {"capacity": 100}}, "traits": list(traits)}


@pytest.mark.parametrize(
    ("request_", "passing", "code"),
    [
        ({"flavor": flavor(2)}, ["full", "gpu"], None),
        ({"flavor": flavor(3)}, ["gpu"], None),
        ({"flavor": flavor(9)}, [], "too_large"),
        ({"flavor": flavor(9, **{"resources:VCPU": "0"})}, ["full", "gpu"], None),
        ({"flavor": flavor(**{"resources1:VGPU": "1"})}, [], "resource_missing"),
        ({"flavor": flavor(**{"trait:CUSTOM_GPU": "required"})}, ["gpu"], None),
        ({"flavor": flavor(**{"trait:CUSTOM_GPU": "forbidden"})}, ["full"], None),
        ({"flavor": flavor(**{"trait:CUSTOM_CPU": "required"})}, [], "trait_missing"),
        ({"availability_zone": "east"}, ["full"], None),
        ({"availability_zone": "nova"}, ["full", "gpu"], None),
    ],
)
def test_a_snapshots_inventories_stand_in_for_placement(schedsvc, saved, request_, passing, code):
    east = [{"name": "east", "metadata": {"availability_zone": "east"}}]
    hosts = (
        host("full", placement=provider(30), aggregates=east),
        host("gpu", placement=provider(0, "CUSTOM_GPU")),
    )
    answer = schedsvc("decide", "--json", saved(compute_case(*hosts, request=request_))).json
    assert (answer["passing"], answer["code"]) == (passing, code)


def test_the_installed_command_copes_with_an_ascii_terminal_and_a_closed_pipe(saved):
    command = [
        Path(sys.executable).with_name("schedsvc"),
        "decide",
        *[saved(volume_case(pool("\u6c60")))] * 400,
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env={"PYTHONIOENCODING": "ascii"}, **pipes) as process:
        assert rb"Chosen: node@san#\u6c60" in process.stdout.read(1000)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_hosts_that_lack_a_key_are_counted_apart_from_those_with_another_value(schedsvc, saved):
    def aggregated(name, **metadata):
        return host(name, aggregates=[{"name": name, "metadata": metadata}], stats=metadata)

    hosts = aggregated("a"), aggregated("b", tier="hdd"), aggregated("c", tier="tape")
    by_aggregate = {"filter_scheduler": {"enabled_filters": "AggregateInstanceExtraSpecsFilter"}}
    for case in (
        volume_case(pool("a"), pool("b", tier="hdd"), pool("c", tier="tape"), specs={"tier": "ssd"}),
        compute_case(*hosts, request={"flavor": flavor(**{"capabilities:tier": "ssd"})}),
        compute_case(*hosts, request={"flavor": flavor(tier="ssd")}, conf=by_aggregate),
    ):
        reasons = schedsvc("decide", "--json", saved(case)).json["record"]["stages"][-1]["reasons"]
        assert [(each["code"].rpartition("_")[2], each["count"]) for each in reasons] == [
            ("mismatch", 2),
            ("missing", 1),
        ]


def test_a_full_aggregate_is_not_mistaken_for_a_mistyped_spec(schedsvc, saved):
    gpus = [{"name": "gpus", "metadata": {"gpu": "a100"}}]
    hosts = host("full", placement=provider(32), aggregates=gpus), host("plain", placement=provider(0))
    conf = {"filter_scheduler": {"enabled_filters": "AggregateInstanceExtraSpecsFilter"}}
    case = saved(compute_case(*hosts, request={"flavor": flavor(gpu="a100")}, conf=conf))
    answer = schedsvc("decide", "--json", case).json
    assert answer["cause"].startswith("full for now (not enough room): full has 0 of 32 VCPU free")
    assert answer["hints"] == []
