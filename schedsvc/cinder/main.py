"""The `schedsvc-cinder` command."""

import sys

from schedsvc.cinder import options
from schedsvc.cinder.frontend import CinderFrontend
from schedsvc.cinder.shadow import follower
from schedsvc.service.process import Process
from schedsvc.service.runner import Runner


def main() -> int:
    process = Process("cinder", options.register, sys.argv[1:])
    return process.run_service(
        lambda conf: (
            follower.shadow(process, conf) if conf.shadow else Runner(process, CinderFrontend(conf))
        ).run()
    )
