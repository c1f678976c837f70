"""Cinder's own scheduler as an oracle. Runs in Cinder's environment: JSON lines in, JSON lines out.

Only what it looks up is replaced: the list of services, the volumes table, Nova and the random draws.
"""

import copy
import json
import logging
import sys
from datetime import datetime
from importlib import import_module
from types import SimpleNamespace

from cinder import context, exception, objects
from cinder.common import config

# Cinder's other modules cannot be imported until its objects are registered.
objects.register_all()
(
    filter_scheduler,
    evaluator,
    affinity_filter,
    instance_locality_filter,
    chance,
    stochastic,
    volume_number,
    _,
) = (
    import_module(f"cinder.scheduler.{name}")
    for name in (
        "filter_scheduler",
        "evaluator.evaluator",
        "filters.affinity_filter",
        "filters.instance_locality_filter",
        "weights.chance",
        "weights.stochastic",
        "weights.volume_number",
        "weights.capacity",
    )
)
CONF = config.CONF
STAMP = datetime(2000, 1, 1)


class ServiceRow(dict):
    is_up = True
    __getattr__ = dict.__getitem__

    @property
    def service_topic_queue(self):
        return self.cluster_name or self.host


def stub_lookups(case):
    def get_all(_context, filters):
        wanted = {key: value for key, value in filters.items() if key in ("host", "cluster_name")}
        return [v for v in case["volumes"] if v["id"] in filters["id"] and wanted.items() <= v.items()]

    def count(context, host, count_only):
        return sum(volume["host"] == host for volume in case["volumes"])

    rows = [ServiceRow(backend["service"]) for backend in case["backends"]]
    server = SimpleNamespace(**{instance_locality_filter.INSTANCE_HOST_PROP: case["server_host"]})
    objects.ServiceList.get_all = lambda *_: SimpleNamespace(objects=rows)
    affinity_filter.volume = SimpleNamespace(API=lambda: SimpleNamespace(get_all=get_all))
    instance_locality_filter.nova = SimpleNamespace(
        API=lambda: SimpleNamespace(get_server=lambda *_, **__: server)
    )
    volume_number.db = SimpleNamespace(volume_data_get_for_host=count)
    stochastic.random = SimpleNamespace(random=lambda: case["lottery"])


class Oracle:
    def __init__(self):
        self._conf = None

    def _configure(self, conf):
        if conf != self._conf:
            for name, value in conf.items():
                CONF.set_override(name, value)
            self._conf, self._scheduler = conf, filter_scheduler.FilterScheduler()

    def _decide(self, case):
        """Return the chosen pool, and the first ranking that the scheduler made."""
        case = copy.deepcopy(case)
        stub_lookups(case)
        self._configure(case["conf"])
        scheduler, hosts, rankings = self._scheduler, self._scheduler.host_manager, []
        hosts.service_states, hosts.backend_state_map = {}, {}
        for backend in case["backends"]:
            name = ServiceRow(backend["service"]).service_topic_queue
            hosts.service_states[name] = {**backend["capabilities"], "timestamp": STAMP}

        def weigh(backends, properties):
            chance.random = SimpleNamespace(random=iter(case["chances"]).__next__)
            weighed = type(hosts).get_weighed_backends(hosts, backends, properties)
            if properties["request_spec"] and "volume_type" in properties:
                rankings.append([(each.obj.backend_id, each.weight) for each in weighed])
            return weighed

        hosts.get_weighed_backends = weigh
        try:
            chosen = self._operate(scheduler, case)
        except exception.NoValidBackend:
            chosen = None
        return {"chosen": chosen and chosen.backend_id, "ranking": rankings[0] if rankings else []}

    @staticmethod
    def _operate(scheduler, case):
        admin, spec, properties = context.get_admin_context(), case["spec"], case["properties"]
        if case["operation"] == "extend_volume":
            spec["operation"], properties["new_size"] = "extend_volume", case["new_size"]
            return scheduler.backend_passes_filters(admin, case["home"], spec, properties)
        if case["operation"] == "retype_volume":
            return scheduler.find_retype_backend(admin, spec, properties, case["policy"])
        if case["operation"] == "create_group":
            whole, members = {"volume_properties": {"size": 0}}, [spec, *case["other_members"]]
            best = scheduler._schedule_generic_group(admin, whole, members, {}, [{} for _ in members])
        else:
            best = scheduler._schedule(admin, spec, properties)
        return best and best.obj

    def _raises(self, case):
        try:
            self._decide(case)
        except Exception:
            return True
        return False

    def answer(self, case):
        """Where stock raises, find the pools that make it do so, and ask again without them."""
        try:
            return {**self._decide(case), "odd": []}
        except Exception:
            pass
        # Stock cannot stack on pools that all have unknown capacity, so a lone pool is tried spreading.
        spreading = {**case, "conf": {**case["conf"], "capacity_weight_multiplier": 1.0}}
        odd = [name for name in case["pools"] if self._raises(only(spreading, [name]))]
        try:
            return {**self._decide(only(case, set(case["pools"]) - set(odd))), "odd": odd}
        except Exception as error:
            return {"error": repr(error), "odd": odd}


def only(case, names):
    backends = []
    for backend in case["backends"]:
        prefix, capabilities = ServiceRow(backend["service"]).service_topic_queue, backend["capabilities"]
        if "pools" in capabilities:
            kept = [pool for pool in capabilities["pools"] if f"{prefix}#{pool['pool_name']}" in names]
            backends.append({**backend, "capabilities": {**capabilities, "pools": kept}})
        elif any(name.startswith(f"{prefix}#") for name in names):
            backends.append(backend)
    return {**case, "backends": backends}


def value_of(question):
    try:
        return {"value": repr(evaluator.evaluate(question["expression"], **question["scopes"]))}
    except Exception:
        return {"value": None}


def main():
    CONF([], project="cinder", default_config_files=[], default_config_dirs=[])
    logging.disable(logging.CRITICAL)
    filter_scheduler.driver.volume_rpcapi = SimpleNamespace(VolumeAPI=lambda: None)
    context.RequestContext.elevated = lambda self: self
    admin = context.RequestContext(is_admin=True)
    context.get_admin_context = lambda: admin
    oracle = Oracle()
    for line in sys.stdin:
        question = json.loads(line)
        print(
            json.dumps(value_of(question) if "expression" in question else oracle.answer(question)),
            flush=True,
        )


if __name__ == "__main__":
    main()
