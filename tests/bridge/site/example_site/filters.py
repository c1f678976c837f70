from nova import servicegroup
from nova.scheduler import filters
from nova.scheduler.filters import numa_topology_filter
from oslo_config import cfg

from example_site import recorder

CONF = cfg.CONF
CONF.register_opt(cfg.ListOpt("closed_racks", default=[]), group="example_site")


class RackFilter(filters.BaseHostFilter):
    RUN_ON_REBUILD = True

    def host_passes(self, host_state, spec_obj):
        racks = {each.metadata.get("rack") for each in host_state.aggregates}
        return not racks & set(CONF.example_site.closed_racks)


class EmptiestHalfFilter(filters.BaseHostFilter):
    def filter_all(self, filter_obj_list, spec_obj):
        ranked = sorted(filter_obj_list, key=lambda host: (int(host.stats["wear"]), host.host))
        return ranked[: (len(ranked) + 1) // 2]


class FewServersFilter(filters.BaseHostFilter):
    def host_passes(self, host_state, spec_obj):
        return host_state.num_instances < 3


class FewServersAtFirstFilter(FewServersFilter):
    run_filter_once_per_request = True


class SpareCoreFilter(numa_topology_filter.NUMATopologyFilter):
    def host_passes(self, host_state, spec_obj):
        free = sum(cell.avail_pcpus for cell in host_state.numa_topology.cells)
        return free > 2 and super().host_passes(host_state, spec_obj)


class NotAFilter:
    pass


class RecordingFilter(filters.BaseHostFilter):
    """Records the arguments that it is called with."""

    def host_passes(self, host_state, spec_obj):
        figures = ("nodename", "uuid", "cell_uuid", "total_usable_ram_mb", "total_usable_disk_gb")
        figures += ("vcpus_total", "host_ip", "hypervisor_type", "hypervisor_version", "cpu_info")
        recorder.write(
            server=spec_obj.instance_uuid,
            host=host_state.host,
            figures={name: getattr(host_state, name) for name in (*figures, "supported_instances")},
            up=servicegroup.API().service_is_up(host_state.service),
            aggregates=sorted([each.name, each.uuid, sorted(each.hosts)] for each in host_state.aggregates),
            servers={uuid: each.flavor.name for uuid, each in host_state.instances.items()},
            candidates=host_state.allocation_candidates,
            spec=[spec_obj.flavor.flavorid, spec_obj.image.id, spec_obj.project_id, spec_obj.user_id],
        )
        return True


def all_filters():
    return [RackFilter, EmptiestHalfFilter, FewServersFilter, FewServersAtFirstFilter, SpareCoreFilter]
