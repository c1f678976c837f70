"""Report stock's Placement queries and notifications for each case, with Neutron and the cells faked."""

from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qsl

import stock_setup
from nova import context, exception, objects, rpc
from nova.db.api import api as api_db
from nova.db.api import models
from nova.network import neutron
from nova.notifications.objects.request_spec import RequestSpecPayload
from nova.scheduler import manager, request_filter
from oslo_serialization import jsonutils

api_db.context_manager.configure(connection="sqlite://")
ENGINE = api_db.get_engine()
models.BASE.metadata.create_all(ENGINE)
CONTEXT = context.get_admin_context()
rpc.NOTIFIER = rpc.LEGACY_NOTIFIER = mock.Mock()
stock_setup.CONF.set_override("notification_format", "both", "notifications")


class QueryCaptured(Exception):
    pass


def store(aggregates):
    with ENGINE.begin() as db:
        for model in (models.AggregateMetadata, models.Aggregate):
            db.execute(model.__table__.delete())
        for number, each in enumerate(aggregates, 1):
            db.execute(
                models.Aggregate.__table__.insert(), {"id": number, "uuid": each["uuid"], "name": number}
            )
            for key, value in each["metadata"].items():
                row = {"aggregate_id": number, "key": key, "value": value}
                db.execute(models.AggregateMetadata.__table__.insert(), row)


def with_sets(fields, *names):
    return {key: set(value) if key in names else value for key, value in fields.items()}


def make_spec(case):
    given = case["request"]
    spec = objects.RequestSpec(
        **{key: given[key] for key in ("instance_uuid", "project_id", "availability_zone", "is_bfv")},
        **{key: given[key] for key in ("force_hosts", "force_nodes", "scheduler_hints")},
        user_id="u",
        num_instances=1,
        ignore_hosts=None,
        retry=None,
        instance_group=None,
        flavor=stock_setup.flavor(given["flavor"]),
        image=objects.ImageMeta.from_dict({"name": "i", **given["image"]}),
        security_groups=objects.SecurityGroupList(objects=[objects.SecurityGroup(name="default")]),
        request_level_params=objects.RequestLevelParams(
            **with_sets(given["params"], "root_required", "root_forbidden")
        ),
        requested_networks=objects.NetworkRequestList(
            objects=[objects.NetworkRequest(**n) for n in given["networks"]]
        ),
        pci_requests=objects.InstancePCIRequests(
            requests=[objects.InstancePCIRequest(**r) for r in given["pci"]]
        ),
        numa_topology=None,
        requested_destination=None,
    )
    sets = ("required_traits", "forbidden_traits", "forbidden_aggregates")
    spec.requested_resources = [objects.RequestGroup(**with_sets(each, *sets)) for each in given["groups"]]
    if given["destination"] is not None:
        spec.requested_destination = objects.Destination(**with_sets(given["destination"], *sets))
    if given["numa_cells"]:
        cells = [objects.InstanceNUMACell(id=n, cpuset={n}, pcpuset=set(), memory=512) for n in range(2)]
        spec.numa_topology = objects.InstanceNUMATopology(cells=cells)
    if given["policy"]:
        names = {"uuid": given["instance_uuid"], "name": "g", "user_id": "u", "project_id": "p", "_rules": {}}
        policy = {"policy": given["policy"], "policies": [given["policy"]]}
        spec.instance_group = objects.InstanceGroup(**names, **policy, members=["m"], hosts=["h"])
    return spec


def neutron_client(network):
    subnets = network["subnets"]
    return SimpleNamespace(
        list_extensions=lambda: {"extensions": network["extensions"]},
        show_port=lambda port: {"port": next(each for each in network["ports"] if each["id"] == port)},
        show_subnet=lambda subnet: {"subnet": next(each for each in subnets if each["id"] == subnet)},
        list_subnets=lambda network_id, fields: {
            "subnets": [s for s in subnets if s["network_id"] == network_id]
        },
    )


def answer(case):
    store(case["aggregates"])
    result, queries = {"version": objects.service.SERVICE_VERSION}, []
    try:
        spec = make_spec(case)
    except ValueError:
        # An older release has no such value for an image property, so its API would refuse the request.
        return result
    result["spec"] = jsonutils.loads(jsonutils.dumps(spec.obj_to_primitive()))
    result["versioned"] = RequestSpecPayload(spec.obj_clone()).obj_to_primitive()
    result["unversioned"] = jsonutils.to_primitive(spec.to_legacy_request_spec_dict(), convert_instances=True)

    def candidates(_context, resources):
        pairs = parse_qsl(resources.to_querystring(), keep_blank_values=True)
        queries.append([pair for pair in pairs if pair[0] != "limit"])
        return [{"allocations": {}}], {}, "1.36"

    def segment(_context, provider):
        return SimpleNamespace(aggregates=case["network"]["segments"][provider])

    client = SimpleNamespace(get_allocation_candidates=candidates, _get_provider_aggregates=segment)
    nodes = [SimpleNamespace(uuid=each, host="h", hypervisor_hostname="n") for each in case["named_nodes"]]
    scheduler = manager.SchedulerManager.__new__(manager.SchedulerManager)
    scheduler.host_manager = SimpleNamespace(get_compute_nodes_by_host_or_node=lambda *_, **__: nodes)
    scheduler._select_destinations = mock.Mock(side_effect=QueryCaptured)
    select = manager.SchedulerManager.select_destinations
    with (
        stock_setup.configured(case["conf"]),
        mock.patch.object(request_filter.report, "report_client_singleton", return_value=client),
        mock.patch.object(neutron, "get_client", return_value=neutron_client(case["network"])),
        mock.patch.object(
            objects.service, "get_minimum_version_all_cells", return_value=case["oldest_compute"]
        ),
    ):
        try:
            select(scheduler, CONTEXT, spec_obj=spec, instance_uuids=[spec.instance_uuid])
        except QueryCaptured:
            result["queries"] = queries
        except Exception as error:
            cause = error.exc_info[1] if hasattr(error, "exc_info") else error
            result["refused" if isinstance(cause, exception.NoValidHost) else "invalid"] = str(cause)
    return result


stock_setup.answer_all(answer)
