"""Describe what the installed package declares: flags, options, entry points, Python names and metrics."""

import argparse
import ast
import contextlib
import dataclasses
import dis
import enum
import importlib
import importlib.util
import inspect
import re
import subprocess
import sys
import typing
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path
from unittest import mock

from prometheus_client.metrics import MetricWrapperBase

from tests.surface.pins import RANGE, SIGNATURE

PUBLIC_MODULES = ("schedsvc.plugin", "schedsvc.client", "schedsvc.testing")
SPECIAL_METHODS = ("__and__", "__bool__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__")
# These flags are oslo.log's, and they vary with its version.
LIBRARY_FLAGS = re.compile("syslog|journal|use-json|watch-log-file|log-date-format")


def _entry_points(group):
    return distribution("schedsvc").entry_points.select(group=group)


def command_path(name):
    return Path(sys.executable).with_name(name)


def schedsvc_main():
    return _entry_points("console_scripts")["schedsvc"].load()


def _parser_for(argv):
    """Return the parser that `schedsvc` builds for these arguments, without running the command."""
    stop = mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit)
    with stop as parse_args, contextlib.suppress(SystemExit):
        schedsvc_main()(argv)
    return parse_args.call_args.args[0]


def _subcommands(parser):
    return next(action.choices for action in parser._actions if action.nargs == argparse.PARSER)


def _arguments(parser):
    arguments, position = {}, 0
    for action in parser._actions:
        if action.option_strings:
            names, kind = action.option_strings, "takes no value" if action.nargs == 0 else "takes a value"
            kind += ", repeatable" if isinstance(action, argparse._AppendAction) else ""
        else:
            position += 1
            names = [f"argument {position}"]
            kind = {"?": "optional", "*": "any number", "+": "one or more"}.get(action.nargs, "required")
        for name in names:
            arguments[name] = kind
            arguments |= {f"{name} {choice}": "a choice" for choice in action.choices or ()}
    required = [action for action in parser._actions if action.required]
    return arguments | {"required arguments": str(len(required))}


def _daemon_flags(command):
    argv = [command_path(command), "--help"]
    text = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=120).stdout
    flags = {}
    for spellings in re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE):
        kind = "takes a value" if re.search(r" [A-Z]+", spellings.split(", ")[-1]) else "takes no value"
        names = re.findall(r"(?:^|, )(-[\w-]+)", spellings)
        flags |= {name: kind for name in names if not LIBRARY_FLAGS.search(name)}
    return flags


def commands():
    daemons = ("schedsvc-cinder", "schedsvc-nova")
    with ThreadPoolExecutor() as threads:
        description = dict(zip(daemons, threads.map(_daemon_flags, daemons), strict=True))
    top = _parser_for(["--help"])
    description["schedsvc"] = _arguments(top)
    for name in _subcommands(top):
        description[f"schedsvc {name}"] = _arguments(_subcommands(_parser_for([name]))[name])
    return description


def _option(section, option):
    # An option with a sample default, such as `host`, has a real one that depends on the machine.
    default = option.default if option.sample_default is None else option.sample_default
    kind = type(option.type).__name__ + (", repeatable" if option.multi else "")
    flags = [flag for flag in ("required", "secret") if getattr(option, flag)]
    items = {option.dest: ", ".join([kind, *flags, f"default {default!r}"])}
    if hasattr(option.type, "min"):
        items[f"{option.dest} range"] = f"{RANGE}{option.type.min} to {option.type.max}"
    for old in option.deprecated_opts:
        items[f"{option.dest} as [{old.group or section}] {old.name or option.dest}"] = "a deprecated name"
    choices = getattr(option.type, "choices", None) or ()
    return items | {f"{option.dest} {choice!r}": "a choice" for choice in choices}


def options():
    from schedsvc.standalone.options import TYPE_OPTIONS, TYPE_SECTION, ZONE_OPTIONS, ZONE_SECTION

    listings = {entry.name: entry.load()() for entry in _entry_points("oslo.config.opts")}
    listings["schedsvc.standalone"] += [(TYPE_SECTION, TYPE_OPTIONS), (ZONE_SECTION, ZONE_OPTIONS)]
    description = {}
    for daemon, listing in listings.items():
        for group, group_options in listing:
            section = group or "DEFAULT"
            for option in group_options:
                description.setdefault(f"{daemon} {section}", {}).update(_option(section, option))
    return description


def entry_points():
    from schedsvc.plugin import Driver, Filter, Weigher

    description = {}
    for entry in distribution("schedsvc").entry_points:
        try:
            loaded = entry.load()
        except (ImportError, AttributeError) as error:
            kind = f"does not load: {error}"
        else:
            bases = [base for base in (Driver, Filter, Weigher) if base in getattr(loaded, "__mro__", ())]
            kind = bases[0].__name__ if bases else type(loaded).__name__
        description.setdefault(entry.group, {})[entry.name] = kind
    return description


def _literal(value):
    """Return the value as Python source, or "..." if it is not a plain literal."""
    try:
        ast.literal_eval(repr(value))
    except (SyntaxError, ValueError):
        return "..."
    return repr(value)


def _signature(function):
    def plain(parameter):
        has_default = parameter.default is not parameter.empty
        default = ast.literal_eval(_literal(parameter.default)) if has_default else parameter.empty
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = map(plain, inspect.signature(function).parameters.values())
    return SIGNATURE + str(inspect.Signature(list(parameters))).replace("=Ellipsis", "=...")


def _is_ours(value):
    return inspect.isclass(value) and value.__module__.startswith("schedsvc.")


def _members(cls):
    """Describe the public attributes and methods, with those that are inherited from our own classes."""
    members = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        if inspect.isfunction(init := vars(base).get("__init__")):
            assigned = [step.argval for step in dis.get_instructions(init) if step.opname == "STORE_ATTR"]
            members |= {name: "attribute" for name in assigned if name not in members}
        for name, value in vars(base).items():
            if inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
                members[name] = _signature(getattr(cls, name))
            else:
                members[name] = "attribute" if _literal(value) == "..." else f"attribute, {value!r}"
    if dataclasses.is_dataclass(cls):
        members |= {field.name: "attribute" for field in dataclasses.fields(cls)}
    return {name: kind for name, kind in members.items() if name[0] != "_" or name in SPECIAL_METHODS}


def _classes_in(annotation):
    if _is_ours(annotation):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _classes_in(argument)


def _nested_fields(cls, exported, prefix=""):
    """Describe what a plugin can read through a field, such as `host.service.disabled`.

    Those classes are not exported, so they are pinned by the path to them and not by their names.
    """
    fields = {}
    if dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        for name, annotation in typing.get_type_hints(cls).items():
            for inner in _classes_in(annotation):
                if name[0] != "_" and inner not in exported and not issubclass(inner, enum.Enum):
                    path = f"{prefix}{name}."
                    fields |= {path + member: kind for member, kind in _members(inner).items()}
                    fields |= _nested_fields(inner, [*exported, inner], path)
    return fields


def _typed_dict(cls):
    # `__required_keys__` misses NotRequired in a module that postpones its annotations.
    hints = typing.get_type_hints(cls, include_extras=True)
    required = [
        key for key in cls.__required_keys__ if typing.get_origin(hints[key]) is not typing.NotRequired
    ]
    return dict.fromkeys(hints, "key") | {"(required keys)": repr(sorted(required))}


def _class(cls, exported):
    if issubclass(cls, enum.Enum):
        return {member.name: repr(member.value) for member in cls}
    if typing.is_typeddict(cls):
        return _typed_dict(cls)
    bases = [base for base in cls.__mro__[1:] if base in exported or issubclass(base, Exception)]
    items = {f"(subclass of {base.__name__})": "yes" for base in bases}
    if inspect.isfunction(cls.__init__):
        items["(constructor)"] = _signature(cls)
    if hasattr(cls, "__abstractmethods__"):
        items["(abstract methods)"] = repr(sorted(cls.__abstractmethods__))
    return items | _members(cls) | _nested_fields(cls, exported)


def python_api():
    description = {}
    for module in map(importlib.import_module, filter(importlib.util.find_spec, PUBLIC_MODULES)):
        exported = {name: getattr(module, name) for name in module.__all__}
        names = description[module.__name__] = {}
        for name, value in exported.items():
            if inspect.isclass(value):
                names[name] = "class"
                description[f"{module.__name__}.{name}"] = _class(value, list(exported.values()))
            else:
                names[name] = _signature(value) if inspect.isfunction(value) else "value"
    return description


def counters():
    """Describe the labels of every counter and histogram, which a scrape shows only once it has counted."""
    for entry in _entry_points("console_scripts"):
        entry.load()
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("schedsvc.")]
    values = [value for module in modules for value in vars(module).values()]
    metrics = [value for value in values if isinstance(value, MetricWrapperBase)]
    return {"labels": {metric._name: repr(sorted(metric._labelnames)) for metric in metrics}}
