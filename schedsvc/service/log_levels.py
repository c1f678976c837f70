"""Read and change log levels while running."""

import logging

LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR")


def _loggers(prefix: str, alias: str) -> list[logging.Logger]:
    """A prefix that would select the stock scheduler's loggers, under `alias`, selects ours too."""
    ours = alias.startswith(prefix) or prefix.startswith(alias)
    return [
        logger
        for name, logger in list(logging.root.manager.loggerDict.items())
        if isinstance(logger, logging.Logger)
        and (name.startswith("schedsvc") if ours and not name.startswith(prefix) else name.startswith(prefix))
        and (prefix or _is_service_logger(name))
    ]


def _is_service_logger(name: str) -> bool:
    # Libraries that log whole statements or HTTP headers are changed only when asked for by name.
    return name.startswith(("schedsvc", "oslo"))


def get(prefix: str, alias: str) -> dict[str, str]:
    return {
        logger.name: logging.getLevelName(logger.getEffectiveLevel()) for logger in _loggers(prefix, alias)
    }


def change(prefix: str, alias: str, level: str) -> None:
    for logger in _loggers(prefix, alias):
        logger.setLevel(level)
