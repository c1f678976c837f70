"""The `schedsvc-nova` command."""

import sys

from schedsvc.nova import options
from schedsvc.nova.frontend import Scheduler
from schedsvc.nova.shadow import follower
from schedsvc.service.process import Process


def main() -> int:
    process = Process("nova", options.register, sys.argv[1:])
    return process.run_service(
        lambda conf: (follower.shadow if conf.shadow else Scheduler)(process, conf).run()
    )
