"""An in-process Cinder scheduler on SQLite. Calling it runs a command against its database."""

from schedsvc.store import decisions
from tests.cinder.in_process import InProcessScheduler
from tests.lab.basics import write_ini
from tests.lab.cinder import messages
from tests.lab.cinder.rows import Rows


class CinderSite:
    def __init__(self, folder, schedsvc):
        self._schedsvc = schedsvc
        self.url = f"sqlite:///{folder}/cloud.db"
        self.conf = folder / "scheduler.conf"
        self.rows = Rows(self.url).create_tables()
        self.scheduler = InProcessScheduler(self.rows)
        self.backend = self.scheduler.backend
        self.configure()

    def configure(self, **options):
        """Write the configuration that the commands read. The scheduler does not read it."""
        defaults = {"DEFAULT": {"default_availability_zone": "az1", **options}}
        write_ini(self.conf, defaults, {"database": {"connection": self.url}})

    def __call__(self, command, *argv):
        return self._schedsvc(command, "--config-file", self.conf, *argv)

    def send(self, message):
        self.scheduler.send(message)
        decisions.write(self.scheduler.engine, "lab", self.scheduler.publisher.entries)
        self.scheduler.publisher.entries.clear()

    def create(self, size=1, **details):
        """Schedule a new volume, and return its id."""
        volume = self.rows.new_volume(size)
        self.send(messages.create_volume(volume, **details))
        return volume["id"]

    def volume_type(self, name, **specs):
        row = self.rows.add("volume_types", name=name)
        for key, value in specs.items():
            self.rows.add("volume_type_extra_specs", volume_type_id=row["id"], key=key, value=value)

    def hints(self, size=1, **details):
        (attempt,) = self("explain", "--json", self.create(size, **details)).json["attempts"]
        assert attempt["chosen"] is None
        return attempt["hints"]

    def close(self):
        self.rows.engine.dispose()
        self.scheduler.engine.dispose()
