"""Read a pool's attributes by the names used in driver functions and in the `query` hint."""

from schedsvc.volume.pool import Pool

CAPACITY_FIELDS = (
    "total_capacity_gb",
    "free_capacity_gb",
    "allocated_capacity_gb",
    "provisioned_capacity_gb",
    "reserved_percentage",
    "max_over_subscription_ratio",
)
_FIELDS = {
    "backend_id": "name",
    "updated": "reported_at",
    **{name: name for name in ("host", "cluster_name", "pool_name", "capabilities", *CAPACITY_FIELDS)},
}
_REPORTED_DEFAULTS = {
    "volume_backend_name": None,
    "vendor_name": None,
    "driver_version": None,
    "storage_protocol": None,
    "QoS_support": False,
    "thin_provisioning_support": False,
    "thick_provisioning_support": False,
    "multiattach": False,
    "filter_function": None,
    "goodness_function": 0,
}


def attribute(pool: Pool, name: str) -> object:
    """Return the attribute's value, or None if pools have no such attribute."""
    if name in _FIELDS:
        return getattr(pool, _FIELDS[name])
    if name in _REPORTED_DEFAULTS:
        return pool.capabilities.get(name, _REPORTED_DEFAULTS[name])
    if name == "service":
        service = pool.service
        return {
            **service.columns,
            "id": service.id,
            "host": service.host,
            "cluster_name": service.cluster_name,
            "availability_zone": service.availability_zone,
        }
    return None
