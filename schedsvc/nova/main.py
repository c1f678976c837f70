"""The `schedsvc-nova` command."""

import sys

from schedsvc.nova import options
from schedsvc.nova.frontend import NovaFrontend
from schedsvc.nova.shadow import follower
from schedsvc.service.process import Process
from schedsvc.service.runner import Runner


def main() -> int:
    process = Process("nova", options.register, sys.argv[1:])
    return process.run_service(
        lambda conf: (
            follower.shadow(process, conf) if conf.shadow else Runner(process, NovaFrontend(conf))
        ).run()
    )
