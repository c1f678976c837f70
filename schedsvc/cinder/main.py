"""The `schedsvc-cinder` command."""

import sys

from oslo_config import cfg

from schedsvc.cinder import options
from schedsvc.cinder.service import Scheduler
from schedsvc.daemon.process import Process


def main() -> int:
    process = Process("cinder", options.register, sys.argv[1:])

    def serve() -> None:
        # The global object, because oslo.messaging's queue manager finds its lock path only there.
        conf = process.read_options(cfg.CONF)
        process.start_logging(conf)
        Scheduler(process, conf).run()

    return process.run(serve)
