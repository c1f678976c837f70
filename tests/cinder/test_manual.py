"""The sample file and the manual say what is so."""

import re
from pathlib import Path

from oslo_config import cfg

from schedsvc.cinder import options, settings
from schedsvc.daemon.process import Process

ROOT = Path(__file__).parents[2]


def read(path):
    conf = Process("cinder", options.register, ["--config-file", str(path)]).read_options(cfg.ConfigOpts())
    settings.read(conf)
    return conf


def test_the_sample_shows_the_real_defaults(tmp_path):
    sample = ROOT / "etc/cinder-schedsvc.conf"
    spelt_out = tmp_path / "cinder.conf"
    spelt_out.write_text(re.sub(r"^#(?=\w)", "", sample.read_text(), flags=re.MULTILINE))
    defaults, given = read(sample), read(spelt_out)
    names = re.findall(r"^#(\w+) =", sample.read_text(), flags=re.MULTILINE)
    assert len(names) > 15
    for name in names:
        one, other = (
            conf.schedsvc[name] if name in conf.schedsvc else conf[name] for conf in (defaults, given)
        )
        assert one == other, name


def test_every_test_that_the_guarantees_name_exists():
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", (ROOT / "docs/guarantees.md").read_text())
    assert len(named) > 20
    for path, name in named:
        assert f"def {name}(" in (ROOT / "tests" / path).read_text(), f"{path}::{name}"
