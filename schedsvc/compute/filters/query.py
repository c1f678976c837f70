from schedsvc.compute.attributes import attribute
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.query_filter import QueryFilter


class JsonFilter(QueryFilter[Host, ComputeRequest]):
    """Pass hosts that match the JSON expression in the hint `query`."""

    attribute = staticmethod(attribute)

    def hint(self, request: ComputeRequest) -> object:
        values = request.hints.get("query", ())
        return values[0] if len(values) == 1 else list(values)
