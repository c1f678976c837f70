"""The standalone service as a process."""

from collections.abc import Sequence

from schedsvc.service.process import STANDALONE, Process
from schedsvc.standalone import options


def serve_process(argv: Sequence[str]) -> Process:
    """With no file named, it reads /etc/schedsvc/schedsvc.conf."""
    return Process(STANDALONE, options.register, argv)
