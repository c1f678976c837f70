from schedsvc.compute.attributes import attribute
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.query_filter import QueryFilter


class JsonFilter(QueryFilter[Host, ComputeRequest]):
    """The host matches the hint `query`."""

    attribute = staticmethod(attribute)

    def hint(self, request: ComputeRequest) -> object:
        given = request.hints.get("query", ())
        return given[0] if len(given) == 1 else list(given)
