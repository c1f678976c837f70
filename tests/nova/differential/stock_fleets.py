"""Report stock's passing hosts and scores for each server. Stock is made to claim the hosts we chose."""

import contextlib
import datetime
import json
from unittest import mock

import stock_setup
from nova import context, exception, objects, servicegroup
from nova.scheduler import filters, host_manager, manager, utils
from nova.scheduler.filters import extra_specs_ops
from nova.scheduler.weights import image_props

CONTEXT = context.get_admin_context()
filter_one = filters.BaseHostFilter._filter_one
match = extra_specs_ops.match
raised = []


def filter_or_reject(self, host, spec):
    """Reject a host on which a filter raises, as we do. Unpatched, stock fails the request."""
    try:
        return filter_one(self, host, spec)
    except Exception as error:
        raised.append(repr(error))
        return False


def match_or_not(value, wanted):
    """Treat a non-number as no match. Aggregate values are a set, so stock's order is arbitrary."""
    try:
        return match(value, wanted)
    except ValueError as error:
        raised.append(repr(error))
        return False


def fill_metadata(self):
    for server in self.objects:
        if "system_metadata" not in server:
            server.system_metadata, server.image_ref = {}, ""


filters.BaseHostFilter._filter_one = filter_or_reject
extra_specs_ops.match = match_or_not
objects.InstanceList.fill_metadata = fill_metadata
objects.CellMapping.get_by_uuid = mock.Mock()
objects.compute_node.db.compute_node_update = mock.Mock()
image_props.nova_context = mock.Mock(target_cell=lambda *_: contextlib.nullcontext(CONTEXT))
for start_up in ("refresh_cells_caches", "_init_aggregates", "_init_instance_info"):
    setattr(host_manager.HostManager, start_up, lambda _: None)


def host_state(number, given):
    row = dict.fromkeys(objects.ComputeNode.fields) | given | {"id": number, "deleted": False, "mapped": 1}
    row |= {key: json.dumps(given[key]) for key in ("stats", "supported_instances", "metrics")}
    node = objects.ComputeNode._from_db_object(CONTEXT, objects.ComputeNode(), row)
    service = given["service"]
    seen = datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=not service["up"])
    servers = {
        each["uuid"]: objects.Instance(
            uuid=each["uuid"],
            image_ref="",
            system_metadata={f"image_{key}": str(value) for key, value in each["image_properties"].items()},
        )
        for each in given["instances"]
    }
    state = host_manager.HostState(given["host"], given["hypervisor_hostname"], given["cell"])
    aggregates = [objects.Aggregate(id=1, hosts=[], **each) for each in given["aggregates"]]
    state.update(node, {**service, "host": given["host"], "last_seen_up": seen}, aggregates, servers)
    return state


def make_spec(given):
    spec = objects.RequestSpec(
        **{
            key: given[key]
            for key in ("project_id", "scheduler_hints", "ignore_hosts", "force_hosts", "force_nodes")
        },
        **dict.fromkeys(("instance_group", "requested_destination", "numa_topology", "pci_requests")),
        flavor=stock_setup.flavor(given["flavor"]),
        image=objects.ImageMeta.from_dict(given["image"]),
        requested_resources=[],
    )
    if group := given["instance_group"]:
        rules = {key: str(value) for key, value in group.pop("rules").items()}
        spec.instance_group = objects.InstanceGroup(**group, policies=[group["policy"]], _rules=rules)
    if wanted := given["requested_destination"]:
        cell = {"cell": objects.CellMapping(uuid=wanted.pop("cell"))} if "cell" in wanted else {}
        spec.requested_destination = objects.Destination(**wanted, **cell)
    return spec


def decide(scheduler, case):
    hosts = [host_state(number, given) for number, given in enumerate(case["hosts"], 1)]
    rounds, weigh = [], host_manager.HostManager.get_weighed_hosts

    def recording(self, survivors, spec):
        weighed = weigh(self, survivors, spec)
        rounds.append({each.obj.uuid: each.weight for each in weighed})
        return weighed

    def claim(_context, _client, _spec, server, candidate, **_):
        return case["our_picks"].get(server) in (None, *candidate["allocations"])

    offered = {each.uuid: [{"allocations": {each.uuid: {}}, "mappings": {}}] for each in hosts}
    spec = make_spec(case["request"])
    offered = None if utils.request_is_rebuild(spec) else offered
    scheduler._get_all_host_states = lambda *_: iter(hosts)
    raised.clear()
    with (
        mock.patch.object(host_manager.HostManager, "get_weighed_hosts", recording),
        mock.patch.object(utils, "claim_resources", claim),
    ):
        try:
            reply = scheduler._schedule(CONTEXT, spec, case["servers"], offered, {}, "1.36", True)
        except exception.NoValidHost:
            reply = []
        except exception.ComputeHostMetricNotFound:
            return {"metric_missing": True}
    selections = [[(each.compute_node_uuid, each.availability_zone) for each in listed] for listed in reply]
    return {"rounds": rounds, "selections": selections, "raised": raised[:1]}


def answer(batch):
    with (
        stock_setup.configured(batch["conf"]),
        mock.patch.object(manager.SchedulerManager, "placement_client"),
    ):
        scheduler = manager.SchedulerManager.__new__(manager.SchedulerManager)
        scheduler.host_manager, scheduler.servicegroup_api = host_manager.HostManager(), servicegroup.API()
        return [decide(scheduler, case) for case in batch["cases"]]


stock_setup.answer_all(answer)
