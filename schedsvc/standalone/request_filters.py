"""Filters that run before any driver's filters, when a request forces a host or is a retry."""

from schedsvc.engine.contracts import Filter, Rejection
from schedsvc.standalone.model import AnyHost, AnyRequest, forced_host
from schedsvc.volume import names
from schedsvc.volume.pool import Pool


class ForcedHostFilter(Filter[AnyHost, AnyRequest]):
    """Passes only the forced host, which a request may give as a machine, backend or pool name."""

    def check(self, host: AnyHost, request: AnyRequest) -> Rejection | None:
        known_as = [host.name]
        if isinstance(host, Pool):
            known_as += [host.backend, names.node_of(host.name)]
        wanted = forced_host(request)
        return None if wanted in known_as else Rejection("not_the_forced_host", wanted=wanted)


class UntriedFilter(Filter[AnyHost, AnyRequest]):
    def check(self, host: AnyHost, request: AnyRequest) -> Rejection | None:
        return Rejection("already_tried") if host.name in request.tried else None
