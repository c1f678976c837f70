"""A diskless volume driver, loaded by cinder-volume in Cinder's own environment.

Its pools come from a JSON file. A pool's keys go into the report as they are, over the computed ones, and
a null removes one. Copies last for as long as the file `copying` exists.
"""

import json
import os
import time
from pathlib import Path

from cinder import context, exception, objects
from cinder.volume import driver, manager, volume_utils

FOLDER = Path(os.environ["LAB_FOLDER"])

# The real function probes the host's initiators as root.
volume_utils.brick_get_connector_properties = lambda *_, **__: {"host": "lab", "ip": "127.0.0.1"}
# Before 2025.1, a retype never leaves the move to the driver. It copies between disks, and there are none.
if not hasattr(manager.VolumeManager, "_can_use_driver_migration"):
    manager.VolumeManager._copy_volume_data = lambda *_, **__: None


def _copy():
    while (FOLDER / "copying").exists():
        time.sleep(0.2)


def _allocation(volume):
    """A file that exists once the array has made the volume, even if Cinder still calls it `creating`."""
    return FOLDER / f"allocated-{volume.id}"


def _takes_space(volume):
    return _allocation(volume).exists() if volume.status == "creating" else volume.status != "error"


class LabDriver(driver.VolumeDriver):
    VERSION = "1.0"
    SUPPORTS_ACTIVE_ACTIVE = True

    def get_volume_stats(self, refresh=False):
        name = self.configuration.config_group
        volumes = objects.VolumeList.get_all_by_host(context.get_admin_context(), self.host)
        if (delay := FOLDER / f"slow-reports-{name}").exists():
            time.sleep(float(delay.read_text()))
        pools = []
        for pool, given in json.loads((FOLDER / "backends.json").read_text())[name]["pools"].items():
            built = [v for v in volumes if v.host == f"{self.host}#{pool}" and _takes_space(v)]
            used, thin = sum(v.size for v in built), given.get("thin_provisioning_support", False)
            computed = {
                "pool_name": pool,
                "free_capacity_gb": given["total_capacity_gb"] - (used / 10 if thin else used),
                "provisioned_capacity_gb": used,
                "reserved_percentage": 0,
                "max_over_subscription_ratio": "1.0",
                "thin_provisioning_support": thin,
                "thick_provisioning_support": not thin,
            }
            pools.append({key: value for key, value in {**computed, **given}.items() if value is not None})
        return {
            "volume_backend_name": name,
            "vendor_name": "Open Source",
            "driver_version": self.VERSION,
            "storage_protocol": "iSCSI",
            "pools": pools,
        }

    def create_volume(self, volume):
        with (FOLDER / "builds").open("a") as builds:
            print(volume.id, self.host, file=builds)
        if volume.metadata.get("fail_on") in ("all", self.configuration.config_group):
            raise exception.VolumeBackendAPIException(data="this backend was told to fail")
        tried_before = (note := FOLDER / f"downloaded-{volume.id}").exists()
        if volume.metadata.get("fail_after_download") and not tried_before:
            note.touch()
            self._download(volume)
            raise exception.VolumeBackendAPIException(data="the array timed out after the download")
        _allocation(volume).touch()
        if volume.metadata.get("download"):
            self._download(volume)

    def _download(self, volume):
        """The lab has no Glance. This is what Cinder does between making a volume and copying its image."""
        volume.status = "downloading"
        volume.save()
        _copy()

    def create_cloned_volume(self, volume, src_vref):
        _allocation(volume).touch()
        _copy()

    def before_volume_copy(self, context, src_vol, dest_vol, remote=None):
        """There are no disks to copy between, so a host-assisted copy that is held fails in the end."""
        if (FOLDER / "copying").exists():
            _copy()
            raise exception.VolumeBackendAPIException(data="the copy was called off")

    def migrate_volume(self, ctxt, volume, host):
        return True, None

    def retype(self, ctxt, volume, new_type, diff, host):
        return host["host"] == volume.host

    def manage_existing_get_size(self, volume, existing_ref):
        return int(existing_ref.get("size", 1))

    def manage_existing_snapshot_get_size(self, snapshot, existing_ref):
        return 1

    def initialize_connection(self, volume, connector, **kwargs):
        """Every volume reads as the same small file, which is enough for a backup."""
        (FOLDER / "device").write_bytes(bytes(64 * 1024))
        return {"driver_volume_type": "local", "data": {"device_path": str(FOLDER / "device")}}

    def secure_file_operations_enabled(self):
        return True

    def _nothing(self, *args, **kwargs):
        return None

    check_for_setup_error = delete_volume = extend_volume = _nothing
    create_snapshot = delete_snapshot = create_volume_from_snapshot = _nothing
    manage_existing = manage_existing_snapshot = _nothing
    ensure_export = create_export = remove_export = terminate_connection = _nothing
