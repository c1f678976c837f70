"""nova-compute on a fake driver whose guests, like a real hypervisor's, outlive a restart of the service."""

import pickle
import sys
from pathlib import Path

from nova.cmd import compute  # First, because it chooses how Nova does concurrency.

# isort: split
from nova import conf
from nova.virt import fake


def saved_guests():
    return Path(conf.CONF.state_path) / "guests"


class Guests(dict):
    def __setitem__(self, uuid, guest):
        super().__setitem__(uuid, guest)
        (saved_guests() / uuid).write_bytes(pickle.dumps(guest))

    def __delitem__(self, uuid):
        super().__delitem__(uuid)
        (saved_guests() / uuid).unlink()


class Driver(fake.FakeDriverWithoutFakeNodes):
    def init_host(self, host):
        super().init_host(host)
        saved_guests().mkdir(exist_ok=True)
        saved = {path.name: path.read_bytes() for path in saved_guests().iterdir()}
        self.instances = Guests({uuid: pickle.loads(data) for uuid, data in saved.items() if data})

    def post_live_migration(self, context, instance, block_device_info, migrate_data=None):
        self.destroy(context, instance, network_info=None)


fake.FakeDriverWithoutFakeNodes = Driver
sys.exit(compute.main())
