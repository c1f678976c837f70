"""The files that are shipped in etc/ are current and valid."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from oslo_config import cfg

from tests.lab.basics import HOST, program

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("service", ["cinder", "nova", "standalone"])
def test_the_sample_is_current(service, tmp_path):
    options = ["--wrap-width", "110", "--namespace", f"schedsvc.{service}"]
    run(BIN / "oslo-config-generator", *options, "--output-file", tmp_path / "sample")
    sample = (ROOT / f"etc/{service}.conf.sample").read_text()
    assert (tmp_path / "sample").read_text() == sample, "run `make samples`"
    assert "#batch_size = 64" in sample


def test_the_manual_lists_every_option_of_our_own_section():
    manual = (ROOT / "docs/reference/configuration.md").read_text()
    for sample in (ROOT / "etc").glob("*.sample"):
        section = sample.read_text().partition("\n[schedsvc]\n")[2].partition("\n[")[0]
        names = re.findall(r"^#(\w+) =", section, re.MULTILINE)
        assert names
        assert [name for name in names if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(("size", "backend"), [(50, "lvm"), (51, "ceph"), (600, "ceph")])
def test_the_lvm_and_ceph_example_does_what_it_says(tmp_path, size, backend):
    example, written = ROOT / "etc/cinder-lvm-ceph.conf", {}
    cfg.ConfigParser(str(example), written).parse()
    values = {name: {key: given[-1] for key, given in each.items()} for name, each in written.items()}
    pools = [
        {
            "host": f"node@{name}",
            "capabilities": {"total_capacity_gb": gb, "free_capacity_gb": gb} | functions,
        }
        for name, gb in (("lvm", 1000), ("ceph", 50_000))
        for functions in [{key: text for key, text in values[name].items() if key.endswith("_function")}]
    ]
    config = {key: text for key, text in values["DEFAULT"].items() if key.startswith(("sched", "capacity"))}
    case = {"service": "volume", "conf": {"DEFAULT": config}, "hosts": pools, "request": {"size": size}}
    (tmp_path / "case.json").write_text(json.dumps(case))
    decided = json.loads(run(BIN / "schedsvc", "decide", "--json", tmp_path / "case.json"))
    assert decided["chosen"].startswith(f"node@{backend}#")
    assert "0 warnings" in run(BIN / "schedsvc", "check", "--offline", "--config-file", example)


def test_systemd_accepts_the_units(tmp_path):
    for unit in (ROOT / "etc/systemd").iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/schedsvc/bin", str(BIN)))
    said = run(program("systemd-analyze", "systemd"), "verify", *tmp_path.iterdir())
    assert "schedsvc" not in said


def test_the_compose_file_serves_the_urls_in_its_heading_on_loopback_alone():
    text = (ROOT / "etc/compose.yaml").read_text()
    services = yaml.safe_load(text)["services"]
    urls = [urlsplit(url) for url in re.findall(r"export SCHEDSVC_TEST_\w+=(\S+)", text)]
    published = [port.rpartition(":")[0] for each in services.values() for port in each["ports"]]
    assert published == [f"{HOST}:{url.port}" for url in urls]
    assert (urls[0].username, urls[0].password) == tuple(services["rabbitmq"]["environment"].values())
    assert urls[2].password == services["mariadb"]["environment"]["MARIADB_ROOT_PASSWORD"]
