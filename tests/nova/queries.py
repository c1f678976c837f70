"""Read the rows and records that the Nova scheduler has written, and send it calls concurrently."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.lab.basics import wait_for
from tests.lab.databases import sql
from tests.lab.nova.conductor import NoValidHost

RESERVATIONS = "SELECT resource_id, detail FROM schedsvc_claims"


def record(cloud, server):
    """The latest decision about a server, in the real cloud or the simulated one."""
    query = "SELECT chosen, record FROM schedsvc_decisions WHERE resource_id = :server ORDER BY id DESC"
    chosen, text = wait_for("a record", lambda: sql(cloud.db["api"], query, server=server))[0]
    return {"chosen": chosen, **json.loads(text)}


def in_flight(cloud):
    """The servers that have a reservation and have neither landed nor stopped."""
    rows = [(server, json.loads(detail)) for server, detail in sql(cloud.db["api"], RESERVATIONS)]
    return sorted(server for server, detail in rows if not (detail["landed_at"] or detail["kept_because"]))


def kept_allocations(cloud):
    """By server, why the scheduler has left an allocation that may be unused."""
    rows = sql(cloud.db["api"], RESERVATIONS)
    return {server: why for server, detail in rows if (why := json.loads(detail)["kept_because"])}


def at_once(work, items, threads=32):
    """Each result, or None for NoValidHost."""

    def attempt(item):
        try:
            return work(item)
        except NoValidHost:
            return None

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(attempt, items))


def candidate_queries(sim):
    return sim.lab["placement"].log().count('"GET /allocation_candidates')
