"""A mistake in a file, or the openstack client's output, gives the right answer or a clear error."""

import json

import pytest

from tests.cli.samples import CASES, compute_case, flavor, host, volume_case
from tests.lab.cinder.messages import pool

MISTAKES = CASES / "mistakes"
DECIDED = [path for path in sorted(MISTAKES.glob("*.json")) if '"expect"' in path.read_text()]
LISTED_FLAVOR = {
    "ID": "7",
    "Name": "big",
    "RAM": 8192,
    "Disk": 40,
    "Ephemeral": 0,
    "VCPUs": 4,
    "Is Public": True,
}
LONG_FLAVOR = {**LISTED_FLAVOR, "Swap": "", "RXTX Factor": 1.0, "Properties": {}}


@pytest.fixture(autouse=True)
def in_the_folder(monkeypatch):
    monkeypatch.chdir(MISTAKES)


@pytest.mark.parametrize("path", DECIDED, ids=lambda path: path.stem)
def test_each_case_gets_its_answer(schedsvc, path):
    answer = schedsvc("decide", "--json", path).json
    assert {key: answer[key] for key in ("passing", "chosen")} == json.loads(path.read_text())["expect"]


@pytest.mark.parametrize(
    ("command", "placed"),
    [
        ("simulate-numa-flavor.json --flavor huge --count 10", 3),
        ("simulate-numa-flavor.json --flavor gpu --count 10", 0),
        ("arch-fleet.json --vcpus 2 --ram 4096 --image-property architecture=aarch64 --count 16", 8),
        ("fleet.json --size 100 --type gold --count 30", 13),
    ],
)
def test_a_simulation_places_what_fits(schedsvc, command, placed):
    assert schedsvc("simulate", *command.split(), "--json").json["runs"][0]["placed"] == placed


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("simulate fleet.json workload-type-key.json", "unknown key 'type'; did you mean volume_type?"),
        (
            "simulate fleet.json --count 9 --compare compare-typo.conf",
            "capacity_weight_multipler has no effect: there is no such option; "
            "did you mean capacity_weight_multiplier?",
        ),
        ("decide client-pool-list.json", "the openstack client's pool list"),
        ("simulate client-pool-list.json --size 1", "Run `schedsvc snapshot"),
        ("simulate arch-fleet.json --vcpus 1 --ram 1 --zone az-bb", "no availability zone is named 'az-bb'"),
        ("simulate arch-fleet.json --vcpus 3 --ram 512 --spec hw:numa_nodes=2", "Nova would refuse"),
    ],
)
def test_a_mistake_is_refused_by_name(schedsvc, command, words):
    refused = schedsvc(*command.split())
    assert (refused.status, refused.out.strip()) == (2, "")
    assert words in refused.err


@pytest.mark.parametrize(
    ("name", "status", "remarks"),
    [
        (
            "lower-case-default",
            0,
            ["filters has no effect: [default] is not [DEFAULT]", "weighers has no effect"],
        ),
        ("json-options-broken", 0, ["no-such-file.json cannot be read"]),
        ("nova-leftover-filter-list", 0, ["ignored, as it is by nova-scheduler // remove it"]),
        ("plain-mysql-url", 1, ["mysql+pymysql://"]),
        (
            "function-faults",
            0,
            [
                "filter_funtion has no effect: there is no such option // did you mean filter_function?",
                "did you mean goodness_function?",
                "no volume passes // did you mean capabilities.total_volumes?",
            ],
        ),
    ],
)
def test_check_reports_each_broken_file(schedsvc, name, status, remarks):
    checked = schedsvc("check", "--offline", "--json", "--config-file", f"{name}.conf")
    reported = [
        f"{c['detail']} // {c['fix']}" for c in checked.json["checks"] if c["verdict"] in ("warn", "fail")
    ]
    assert checked.status == status
    assert [words for words, line in zip(remarks, reported, strict=True) if words not in line] == []


def test_exact_goodness_is_an_option(schedsvc, saved):
    case = json.loads((MISTAKES / "goodness-fraction.json").read_text())
    case["conf"]["schedsvc"] = {"exact_goodness_values": True}
    assert schedsvc("decide", "--json", saved(case)).json["chosen"] == "n1@fa#tight"


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (volume_case(reqest={}), "the file has the unknown key 'reqest'; did you mean request?"),
        (volume_case(request={"size": 1, "zone": "a"}), "did you mean availability_zone?"),
        (volume_case(request={"size": 1, "volume_type": {"extra_spec": {}}}), "did you mean extra_specs?"),
        (volume_case(request={"size": 1, "volume_type": {"ID": "1", "Name": "gold"}}), "only with --long"),
        (volume_case(hosts=[{"host": "a@b", "capabilites": {}}]), "did you mean capabilities?"),
        (
            volume_case(hosts=[{"Name": "a@b#c", "Capabilities": {}}]),
            "hosts: this is the openstack client's pool",
        ),
        ({"pools": [{"name": "a@b#c", "capabilities": {}}]}, "pool list"),
        ([LONG_FLAVOR], "Put them under flavors"),
        ([{"ID": 1, "Hypervisor Hostname": "a", "State": "up"}], "hypervisor list"),
        (compute_case(host("a", agregates=[])), "did you mean aggregates?"),
        (compute_case(host("a", service={"disable": True})), "did you mean disabled?"),
        (compute_case(host("a", service={"disabled": "maybe"})), "service.disabled must be true or false"),
        (compute_case(host("a", placement={"resources": {"VCPU": {"capacity": 1, "use": 1}}})), "mean used?"),
        (compute_case(host("a"), request={"flavor": {**flavor(), "ram": 1}}), "both memory_mb and ram"),
        (compute_case(host("a"), request={"flavor": LISTED_FLAVOR}), "only with --long"),
        (compute_case(host("a"), request={"image": {"hw_architecture": "x"}}), "key 'hw_architecture'"),
        (compute_case(host("a"), request={"instance_group": {"policy": "anti_affinity"}}), "must be one of"),
        (compute_case(host("a"), conf={"DEFAULT": {"host subset": 2}}), "is not the name of an option"),
    ],
)
def test_a_mistake_in_a_case_is_refused_by_name(schedsvc, saved, case, words):
    refused = schedsvc("decide", saved(case))
    assert refused.status == 2
    assert words in refused.err


def test_a_key_that_comes_twice_is_refused(schedsvc, tmp_path):
    (tmp_path / "twice.json").write_text('{"requests": [{"size": 1, "size": 100}]}')
    assert "'size' comes twice" in schedsvc("simulate", "fleet.json", tmp_path / "twice.json").err


def test_a_misspelt_count_is_not_taken_for_one(schedsvc, saved):
    assert (
        "did you mean count?" in schedsvc("simulate", "fleet.json", saved({"requests": [{"cuont": 5}]})).err
    )


def test_unrelated_keys_are_reported_and_ignored(schedsvc, saved):
    answer = schedsvc("decide", "--json", saved(compute_case(host("a", rack="r1"), comment="mine"))).json
    assert answer["chosen"] == "a"
    assert answer["caveats"] == [
        "the file has the unknown key 'comment', which was ignored.",
        "hosts[0] has the unknown key 'rack', which was ignored.",
    ]


@pytest.mark.parametrize(
    ("text", "passing"), [("False", ["a"]), ("no", ["a"]), (0, ["a"]), ("TRUE", []), (1, [])]
)
def test_booleans_may_be_text_or_numbers(schedsvc, saved, text, passing):
    case = compute_case(host("a", service={"disabled": text}))
    assert schedsvc("decide", "--json", saved(case)).json["passing"] == passing


@pytest.mark.parametrize(
    "properties", [{"capabilities:host": "a", "x:y": "1, 2"}, "capabilities:host='a', x:y='1, 2'"]
)
def test_the_clients_list_of_flavors_serves_a_workload(schedsvc, saved, properties):
    case = compute_case(host("a"), host("b"), flavors=[{**LONG_FLAVOR, "Properties": properties}])
    (run,) = schedsvc("simulate", saved(case), "--flavor", "7", "--count", 5, "--json").json["runs"]
    assert [each["placed"] for each in run["hosts"]] == [2, 0]


def test_a_misspelt_option_beside_a_valid_one_is_named_in_every_form_of_output(schedsvc, tmp_path):
    conf, page = tmp_path / "b.conf", tmp_path / "page.html"
    conf.write_text("[DEFAULT]\nscheduler_host_subset_size = 2\ncapacity_weight_multipler = -1\n")
    argv = ("simulate", "fleet.json", "--count", 2, "--compare", conf)
    assert "Note: [DEFAULT] capacity_weight_multipler has no effect" in schedsvc(*argv, "--html", page).text
    assert "capacity_weight_multipler" in page.read_text()
    assert [len(run["caveats"]) for run in schedsvc(*argv, "--json").json["runs"]] == [0, 1]


def test_a_pool_whose_figures_make_no_sense_is_excluded_with_a_caveat(schedsvc, saved):
    case = volume_case(pool("good"), {**pool("bad"), "free_capacity_gb": "n/a"})
    (caveat,) = schedsvc("simulate", saved(case), "--json").json["runs"][0]["caveats"]
    assert caveat.startswith("node@san#bad was left out:")
    assert "free_capacity_gb" in caveat
