"""Plan on a snapshot in this process, and have stock judge the result."""

from pathlib import Path

import msgspec

from schedsvc.frontends import offline
from schedsvc.planner import clouds, goals
from schedsvc.planner.cloud import Permissions
from schedsvc.snapshot import case_requests
from tests.nova.differential.oracle import ask_stock

STOCK = Path(__file__).with_name("stock_plans.py")


def cloud_of(snapshot, **permissions):
    templates = case_requests.flavors_or_types(snapshot)
    return clouds.of(offline.sandbox(snapshot), templates, Permissions(**permissions))


def drain(snapshot, *hosts, max_moves=None, **permissions):
    cloud = cloud_of(snapshot, **permissions)
    return goals.drain(cloud, clouds.hosts_named(cloud, hosts), max_moves)


def invalid_steps(nova_env, folder, snapshots_and_plans):
    cases = [
        {"snapshot": snapshot, "plan": msgspec.to_builtins(plan)} for snapshot, plan in snapshots_and_plans
    ]
    return [step for steps in ask_stock(nova_env, STOCK, cases, folder) for step in steps]
