"""Run one of our commands with a fault planted in it. The product has no hooks, so this patches it.

lab.spawn("scheduler", [*faulty("schedsvc-cinder", Fault("pkg.module:Class.method")), "--config-file", f])
"""

import dataclasses
import functools
import importlib
import json
import os
import signal
import sys
from importlib.metadata import entry_points

STRUCK = "planted fault struck"


@dataclasses.dataclass
class Fault:
    where: str
    """`module:function` or `module:Class.method`. A function is patched only in that module."""
    when: str = "before"
    """Or "after" it has run."""
    action: str = "kill"
    """Or "pause" (SIGSTOP), "disconnect" (raise ConnectionResetError) or "skip" (do not run it)."""
    matching: str | None = None
    """Strike only if an argument is, or holds, a task or message that contains this text."""
    once: bool = True


def faulty(command, *faults):
    """The start of a command line that runs a console script of ours with these faults."""
    return [sys.executable, "-P", __file__, command, json.dumps(list(map(dataclasses.asdict, faults)))]


def _mentions(value, text):
    if isinstance(value, list | tuple):
        return any(_mentions(item, text) for item in value)
    message = getattr(value, "message", value)
    return text in repr(getattr(message, "args", None) or getattr(message, "body", None))


def _plant(fault):
    module, _, path = fault.where.partition(":")
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, importlib.import_module(module))
    original, spent = getattr(owner, name), []

    def patched(*args, **kwargs):
        if (spent and fault.once) or (fault.matching and not _mentions(args, fault.matching)):
            return original(*args, **kwargs)
        spent.append(True)
        result = original(*args, **kwargs) if fault.when == "after" else None
        print(STRUCK, fault.when, fault.where, file=sys.stderr, flush=True)
        if fault.action == "disconnect":
            raise ConnectionResetError(STRUCK)
        if fault.action != "skip":
            signal.raise_signal(signal.SIGKILL if fault.action == "kill" else signal.SIGSTOP)
        return original(*args, **kwargs) if (fault.when, fault.action) == ("before", "pause") else result

    setattr(owner, name, patched)


def main():
    _, command, faults, *arguments = sys.argv
    for fault in json.loads(faults):
        _plant(Fault(**fault))
    sys.argv = [os.path.join(os.path.dirname(sys.executable), command), *arguments]
    (script,) = entry_points(group="console_scripts", name=command)
    return script.load()()


if __name__ == "__main__":
    sys.exit(main())
