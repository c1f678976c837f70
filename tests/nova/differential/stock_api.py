"""Report the request spec that nova-api builds for each case, and stock's Placement query for it."""

from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qsl

import stock_setup
from nova import context, exception, objects
from nova.pci import request as pci_request
from nova.scheduler import manager, request_filter
from nova.virt import hardware
from oslo_serialization import jsonutils

CONTEXT = context.get_admin_context()


class QueryCaptured(Exception):
    pass


def make_spec(case):
    flavor = stock_setup.flavor(case["flavor"])
    image = objects.ImageMeta.from_dict({"name": "i", "properties": case["properties"]})
    pci_request.get_alias_from_config.cache_clear()
    policy = hardware.get_pci_numa_policy_constraint(flavor, image)
    devices = pci_request.get_pci_requests_from_flavor(flavor, affinity_policy=policy)
    for number, each in enumerate(devices.requests):
        each.request_id = f"00000000-0000-0000-0000-{number:012}"
    topology = hardware.numa_get_constraints(flavor, image)
    server = "11111111-1111-1111-1111-111111111111"
    spec = objects.RequestSpec.from_components(
        CONTEXT, server, image, flavor, topology, devices, {}, None, None
    )
    spec.is_bfv = False
    return spec


def queries_of(spec):
    queries = []

    def candidates(_context, resources):
        pairs = parse_qsl(resources.to_querystring(), keep_blank_values=True)
        queries.append([pair for pair in pairs if pair[0] != "limit"])
        return [{"allocations": {}}], {}, "1.36"

    client = SimpleNamespace(get_allocation_candidates=candidates)
    scheduler = manager.SchedulerManager.__new__(manager.SchedulerManager)
    scheduler.host_manager = None
    scheduler._select_destinations = mock.Mock(side_effect=QueryCaptured)
    with (
        mock.patch.object(request_filter.report, "report_client_singleton", return_value=client),
        mock.patch.object(objects.service, "get_minimum_version_all_cells", return_value=74),
    ):
        try:
            select = manager.SchedulerManager.select_destinations
            select(scheduler, CONTEXT, spec_obj=spec, instance_uuids=[spec.instance_uuid])
        except QueryCaptured:
            return queries
        except Exception as error:
            cause = error.exc_info[1] if hasattr(error, "exc_info") else error
            if not isinstance(cause, exception.NovaException):
                raise
    return None


def answer(case):
    if case == "names":
        return sorted([*objects.ImageMetaProps.fields, *objects.ImageMetaProps._legacy_property_map])
    with stock_setup.configured(case["conf"]):
        try:
            spec = make_spec(case)
        except (exception.NovaException, ValueError) as error:
            return {"invalid": f"{type(error).__name__}: {error}"}
        sent = jsonutils.loads(jsonutils.dumps(spec.obj_to_primitive()))
        return {"spec": sent["nova_object.data"], "queries": queries_of(spec)}


stock_setup.answer_all(answer)
