"""Read, write and compare the files in expected/.

A description of the public surface is {section: {name: value}}, all of it text.
"""

import ast
from pathlib import Path

EXPECTED = Path(__file__).with_name("expected")
SIGNATURE, RANGE = "def ", "from "


def read(topic):
    description = {}
    for line in filter(None, (EXPECTED / f"{topic}.txt").read_text().splitlines()):
        if line.startswith("[") and " = " not in line:
            section = description.setdefault(line[1:-1], {})
        else:
            name, _, value = line.partition(" = ")
            section[name] = value
    return description


def write(topic, description):
    sections = [
        f"[{section}]\n" + "".join(f"{name} = {value}\n" for name, value in sorted(items.items()))
        for section, items in sorted(description.items())
    ]
    (EXPECTED / f"{topic}.txt").write_text("\n".join(sections))


def breaking_changes(pinned, current):
    """Return a line for each pinned item that has been removed or changed. Additions are ignored."""
    changes = []
    for section, items in pinned.items():
        if section not in current:
            changes.append(f"[{section}] was removed")
            continue
        for name, old in items.items():
            if (new := current[section].get(name)) is None:
                if not _has_gained_members(name, old, current[section]):
                    changes.append(f"[{section}] {name} was removed")
            elif not is_compatible(old, new):
                changes.append(f"[{section}] {name} changed from `{old}` to `{new}`")
    return changes


def check(topic, current):
    changes = breaking_changes(read(topic), current)
    assert not changes, f"This breaks what expected/{topic}.txt pins:\n" + "\n".join(changes)


def _has_gained_members(name, old, items):
    """Tell whether a JSON object or list that was pinned while empty is still there, with members."""
    prefix = {"{}": f"{name}.", "object": f"{name}.", "list": f"{name}[]"}.get(old)
    return prefix is not None and any(other.startswith(prefix) for other in items)


def is_compatible(old, new):
    """Tell whether the new value allows all that the old one did."""
    if old.startswith(SIGNATURE) and new.startswith(SIGNATURE):
        return _accepts_same_calls(old, new)
    if old.startswith(RANGE) and new.startswith(RANGE):
        (old_min, old_max), (new_min, new_max) = _limits(old), _limits(new)
        return new_min <= old_min and new_max >= old_max
    return new == old


def _limits(text):
    low, high = text.removeprefix(RANGE).split(" to ")
    return float(low.replace("None", "-inf")), float(high.replace("None", "inf"))


def _accepts_same_calls(old, new):
    old_parameters, new_parameters = _parameters(old), _parameters(new)
    added = new_parameters.keys() - old_parameters.keys()
    return old_parameters.items() <= new_parameters.items() and all(new_parameters[key] for key in added)


def _parameters(signature):
    """Return each parameter's default ("" if it is required), keyed by the ways a caller can pass it."""
    args = ast.parse(f"def f{signature.removeprefix(SIGNATURE)}: pass").body[0].args
    positional = [None] * len(args.posonlyargs) + [arg.arg for arg in args.args]
    keys = [*enumerate(positional), *((None, arg.arg) for arg in args.kwonlyargs)]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults + args.kw_defaults
    parameters = {key: ast.unparse(node) if node else "" for key, node in zip(keys, defaults, strict=True)}
    return parameters | {stars: "optional" for stars, arg in (("*", args.vararg), ("**", args.kwarg)) if arg}
