"""Run in Nova's environment: decide compute cases with its own host manager's classes and loaders.

The first case's aggregates also go into a new API database, for the plugins that look there.
"""

import json
import sys
import tempfile

import nova.conf
from nova import config, context, objects

objects.register_all()

from nova.db.api import api, models  # noqa: E402
from nova.scheduler import filters, weights  # noqa: E402
from nova.scheduler.host_manager import HostState  # noqa: E402
from nova.scheduler.manager import SchedulerManager  # noqa: E402

CONF = nova.conf.CONF


def configure(case, first):
    with tempfile.NamedTemporaryFile("w") as file:
        for group, options in case["conf"].items():
            print(f"[{group}]", file=file)
            for name, value in options.items():
                lines = value if name == "available_filters" else [value]
                for line in lines:
                    print(name, "=", ",".join(line) if isinstance(line, list) else line, file=file)
        file.flush()
        CONF.clear()
        config.parse_args(["", "--config-file", file.name], configure_db=first, init_rpc=first)


def store_aggregates(case):
    models.BASE.metadata.create_all(api.get_engine())
    admin = context.get_admin_context()
    for host in case["hosts"]:
        for given in host["aggregates"]:
            made = objects.Aggregate(admin, **given)
            made.create()
            made.add_host(host["host"])


def state_of(host):
    columns = {key: value for key, value in host.items() if key != "aggregates"}
    unused = {"disk_available_least": None, "updated_at": None, "host_ip": None, "metrics": None}
    node = objects.ComputeNode(**columns, **unused, pci_device_pools=None, supported_hv_specs=[])
    state = HostState(host["host"], host["host"], None)
    state.update(node, {}, [objects.Aggregate(**each) for each in host["aggregates"]], {})
    state.allocation_candidates = [{"mappings": {}}]
    return state


def spec_of(request):
    group, layout = request.get("instance_group"), request.get("numa_topology")
    return objects.RequestSpec(
        flavor=objects.Flavor(**request["flavor"]),
        image=objects.ImageMeta(properties=objects.ImageMetaProps()),
        project_id=request["project_id"],
        scheduler_hints=request["scheduler_hints"],
        instance_group=group and objects.InstanceGroup(**group),
        numa_topology=layout and objects.InstanceNUMATopology.obj_from_primitive(layout),
        pci_requests=None,
    )


def answer(case):
    options = CONF.filter_scheduler
    filter_handler, weight_handler = filters.HostFilterHandler(), weights.HostWeightHandler()
    classes = {each.__name__: each for each in filter_handler.get_matching_classes(options.available_filters)}
    enabled = [classes[name]() for name in options.enabled_filters]
    weighers = [each() for each in weight_handler.get_matching_classes(options.weight_classes)]
    hosts, spec = [state_of(host) for host in case["hosts"]], spec_of(case["request"])
    found = {"picks": []}
    for index, server in enumerate(case["servers"]):
        spec.instance_uuid = server
        hosts = filter_handler.get_filtered_objects(enabled, hosts, spec, index)
        found.setdefault("passing", sorted(host.host for host in hosts))
        if not hosts:
            break
        best = weight_handler.get_weighed_objects(weighers, hosts, spec)[0]
        limits = sorted(best.obj.limits)
        found["picks"].append({"host": best.obj.host, "weight": round(best.weight, 9), "limits": limits})
        SchedulerManager._consume_selected_host(best.obj, spec, server)
    return found


def main():
    answers = []
    for case in json.load(sys.stdin):
        configure(case, first=not answers)
        if not answers:
            store_aggregates(case)
        answers.append(answer(case))
    json.dump(answers, sys.stdout)
