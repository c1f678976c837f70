"""Run each enabled plugin on a simple request, so that `check` finds its bugs before a user does."""

from collections.abc import Iterator, Sequence
from typing import Any

from schedsvc import testing
from schedsvc.compute.host import Host
from schedsvc.config import site
from schedsvc.engine.contracts import Filter, InvalidRequest, Plugin, Weigher
from schedsvc.engine.policy import Policy
from schedsvc.engine.record import PLUGIN_ERROR
from schedsvc.engine.text import describe, plain
from schedsvc.insight.check.findings import Finding
from schedsvc.volume.pool import Pool

_MAX_HOSTS = 20
_FIX = "correct the plugin, or disable it; schedsvc.testing runs it with a traceback"


def _error_on(plugin: Plugin[Any], host: Pool | Host, request: object) -> Exception | None:
    try:
        if isinstance(plugin, Filter):
            why = testing.verdicts(plugin, [host], request)[host.name]
            if why and why.code == PLUGIN_ERROR:
                return RuntimeError(why.subject)
        elif isinstance(plugin, Weigher):
            testing.weights(plugin, [host], request)
    except InvalidRequest:
        return None
    except Exception as error:
        return error
    return None


def _is_host_independent(error: Exception) -> bool:
    """Return whether the plugin would fail in the same way on a real host."""
    on_our_object = isinstance(error, AttributeError) and type(error.obj).__module__.startswith("schedsvc.")
    return on_our_object or isinstance(error, NameError | ImportError | testing.BrokenContract)


def run(kind: str, policy: Policy[Any, Any], real_hosts: Sequence[Pool | Host] | None) -> Iterator[Finding]:
    """Run the plugins on the real hosts, or else on a sample. With None, no server may be contacted."""
    is_volume = kind == "volume"
    request = testing.volume_request() if is_volume else testing.server_request()
    sample = testing.pool("sample@sample#sample") if is_volume else testing.host("sample")
    hosts, noun = list(real_hosts or [sample])[:_MAX_HOSTS], "pool" if is_volume else "host"
    clean = 0
    for name, plugin in (*policy.filters, *policy.weighers):
        if real_hosts is None and site.is_written_for_stock(plugin):
            yield Finding("plugins", "skip", f"{name} was not run: it may contact a server")
            continue
        errors = {host.name: raised for host in hosts if (raised := _error_on(plugin, host, request))}
        if not errors:
            clean += 1
            continue
        first, error = next(iter(errors.items()))
        where = f"{len(errors)} of the {len(hosts)} {noun}s tried, such as {plain(first)}"
        detail = f"{name} fails on {where if real_hosts else f'a made-up {noun}'}: {describe(error)}"
        fatal = len(errors) == len(hosts) and (real_hosts or _is_host_independent(error))
        yield Finding("plugins", "fail" if fatal else "warn", f"{detail}. Such a {noun} gets no work", _FIX)
    if clean:
        where = f"{len(hosts)} of the {noun}s" if real_hosts else f"a made-up {noun}"
        yield Finding("plugins", "ok", f"{clean} {kind} plugins ran without error on {where}")
