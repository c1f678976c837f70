"""Ends a lab's process groups when its owner's pipe closes, even if the owner was killed.

Reads lines: "+ID" adds a group, "-ID" forgets one, and anything else is a folder to remove.
"""

import contextlib
import os
import shutil
import signal
import sys


def main():
    groups, folders = set(), []
    for line in map(str.strip, sys.stdin):
        if line.startswith("+"):
            groups.add(int(line[1:]))
        elif line.startswith("-"):
            groups.discard(int(line[1:]))
        else:
            folders.append(line)
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
