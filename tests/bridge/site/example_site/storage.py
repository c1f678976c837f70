from cinder import objects
from cinder.scheduler import filters, weights
from oslo_config import cfg

from example_site import recorder

CONF = cfg.CONF
CONF.register_opts(
    [cfg.ListOpt("closed_tiers", default=[]), cfg.FloatOpt("spread_multiplier", default=-1.0)],
    group="example_site",
)


class TierFilter(filters.BaseBackendFilter):
    def backend_passes(self, backend_state, filter_properties):
        wanted = (filter_properties.get("scheduler_hints") or {}).get("tier")
        tier = backend_state.capabilities.get("tier")
        return tier not in CONF.example_site.closed_tiers and wanted in (None, tier)


class FragileFilter(filters.BaseBackendFilter):
    def host_passes(self, host_state, filter_properties):
        return host_state.capabilities["tier"]


class NotAFilter:
    pass


class RecordingFilter(filters.BaseBackendFilter):
    """Records the arguments that it is called with."""

    def backend_passes(self, backend_state, filter_properties):
        context, spec = filter_properties["context"], filter_properties["request_spec"]
        figures = ("backend_id", "pool_name", "total_capacity_gb", "reserved_percentage", "storage_protocol")
        figures += ("max_over_subscription_ratio", "thin_provisioning_support", "volume_backend_name")
        recorder.write(
            volume=spec["volume_id"],
            host=backend_state.host,
            figures={name: getattr(backend_state, name) for name in figures},
            zone=backend_state.service["availability_zone"],
            capabilities={key: type(value) for key, value in backend_state.capabilities.items()},
            caller=[context.project_id, context.user_id, context.is_admin, bool(context.auth_token)],
            properties={key: type(value) for key, value in filter_properties.items()},
            values=[filter_properties.get(key) for key in ("size", "new_size", "metadata", "retry")],
            spec={key: type(value) for key, value in spec.items()},
            operation=spec.get("operation"),
        )
        return True


class ProjectSpreadWeigher(weights.BaseHostWeigher):
    """Counts the project's marked volumes in each pool, in the database."""

    minval, maxval = 0, 4

    def weight_multiplier(self):
        return CONF.example_site.spread_multiplier

    def _weigh_object(self, host_state, weight_properties):
        context = weight_properties["context"]
        volumes = objects.VolumeList.get_all_by_host(context.elevated(), host_state.host)
        return sum(each.project_id == context.project_id and "spread" in each.metadata for each in volumes)
