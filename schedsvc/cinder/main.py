"""The `schedsvc-cinder` command."""

import sys

from schedsvc.cinder import options
from schedsvc.cinder.frontend import Scheduler
from schedsvc.cinder.shadow import follower
from schedsvc.service.process import Process


def main() -> int:
    process = Process("cinder", options.register, sys.argv[1:])
    return process.run_service(
        lambda conf: (follower.shadow if conf.shadow else Scheduler)(process, conf).run()
    )
