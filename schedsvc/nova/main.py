"""The `schedsvc-nova` command."""

import sys

from schedsvc.daemon.process import Process
from schedsvc.nova import options
from schedsvc.nova.service import Scheduler
from schedsvc.nova.shadow import following


def main() -> int:
    process = Process("nova", options.register, sys.argv[1:])
    return process.run_service(
        lambda conf: (following.shadow if conf.shadow else Scheduler)(process, conf).run()
    )
