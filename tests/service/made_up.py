"""A front end with no methods of its own, on a real ledger in SQLite."""

from types import SimpleNamespace

import sqlalchemy as sa

from schedsvc.service.frontend import Frontend
from schedsvc.store import database, migrate
from schedsvc.store.ledger import Ledger


def nothing(*_):
    return None


class MadeUpFrontend(Frontend):
    """Two on the same folder are replicas of each other."""

    rpc_version = "1.0"
    policies = dict
    log_settings = export_metrics = start = on_connected = reconfigure = decode = nothing

    def __init__(self, folder, **methods):
        engine = database.create_engine(sa.make_url(f"sqlite:///{folder}/test.db"))
        migrate.upgrade(engine)
        super().__init__(SimpleNamespace(host="test", schedsvc=SimpleNamespace(batch_size=64)), engine)
        self.methods = methods
        self.ledger = Ledger(engine, nothing, nothing, database.utcnow())

    def begin(self, batch):
        return self.ledger.transaction()


def settle(settlements):
    for receipt, sent in settlements:
        if receipt is not None:
            receipt.pending, receipt.sent = False, sent
