"""Split and join pool names, which have the form `node@backend#pool`."""


def backend_of(name: str) -> str:
    return name.partition("#")[0]


def node_of(name: str) -> str:
    return backend_of(name).partition("@")[0]


def with_pool(backend: str, pool_name: str) -> str:
    return f"{backend}#{pool_name}" if pool_name else backend


def covers(target: str, pool: str) -> bool:
    """Return whether `target`, which names a pool or a whole backend, includes `pool`."""
    return target in (pool, backend_of(pool))
