from schedsvc.engine.query_filter import QueryFilter
from schedsvc.volume.attributes import attribute
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest


class JsonFilter(QueryFilter[Pool, VolumeRequest]):
    """Passes pools that match the hint `query`."""

    attribute = staticmethod(attribute)

    def hint(self, request: VolumeRequest) -> object:
        return request.hints.get("query")
