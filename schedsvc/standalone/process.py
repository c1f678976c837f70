"""The standalone service as a process."""

from collections.abc import Sequence

from schedsvc.service.process import Process
from schedsvc.standalone import options


def serve_process(argv: Sequence[str]) -> Process:
    """With no file named, it reads /etc/schedsvc/schedsvc.conf."""
    process = Process("schedsvc", options.register, argv)
    process.name = "schedsvc serve"
    return process
