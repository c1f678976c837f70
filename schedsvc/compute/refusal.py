"""The exception behind NoValidHost, with one message for the operator and another for the tenant."""

from __future__ import annotations

from schedsvc.compute.query.model import Query
from schedsvc.compute.selector import HostChoices
from schedsvc.engine.record import Record
from schedsvc.engine.text import plain

EMPTY = "placement_empty"
NOT_OFFERED = "not_offered_by_placement"

_NOT_ENOUGH = "There are not enough hosts available."


class Refusal(Exception):
    """No host was found. It has a `record` if the request reached the filters, and otherwise a `code`."""

    def __init__(
        self,
        cause: str,
        record: Record | None = None,
        *,
        code: str | None = None,
        tenant_message: str = _NOT_ENOUGH,
        query: Query | None = None,
        choices: HostChoices | None = None,
    ) -> None:
        super().__init__(plain(cause, 2000))
        self.record = record
        self.code = code
        self.tenant_message = tenant_message
        """The message for the tenant. It reveals no capacity, and no host that was not requested."""
        self.query = query
        """The query that Placement rejected, or returned no candidates for."""
        self.choices = choices
        """The hosts chosen before the refusal, if the request reached the filters."""

    @classmethod
    def by_prefilter(cls, code: str, cause: str, tenant_message: str) -> Refusal:
        return cls(cause, code=code, tenant_message=f"Scheduling failed: {plain(tenant_message)}")

    @classmethod
    def by_no_candidates(cls, query: Query) -> Refusal:
        return cls(
            f"Placement has no candidate, for an unknown reason; the query was {query}",
            code=EMPTY,
            tenant_message="",
            query=query,
        )

    @property
    def can_be_diagnosed(self) -> bool:
        return self.choices is not None or self.code == EMPTY
