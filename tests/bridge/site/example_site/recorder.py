import json

from oslo_config import cfg

cfg.CONF.register_opt(cfg.StrOpt("record_file"), group="example_site")


def write(**seen):
    with open(cfg.CONF.example_site.record_file, "a") as file:
        print(json.dumps(seen, default=str), file=file)
