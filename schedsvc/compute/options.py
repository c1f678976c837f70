"""Options that several compute plugins share."""

import logging
import math
from collections.abc import Iterable

from oslo_config import cfg

from schedsvc.engine.text import quoted

LOG = logging.getLogger(__name__)

GROUP = "filter_scheduler"

METRIC_WEIGHTS = cfg.ListOpt(
    "weight_setting", default=[], help="The metrics to weigh and their ratios, as name=1.0,other=-1.0."
)


def ratios(entries: Iterable[str], option: str) -> list[tuple[str, float]]:
    """Parse `name=number` entries. As in Nova, a malformed one is skipped with a warning."""
    parsed = []
    for entry in entries:
        name, _, number = entry.partition("=")
        try:
            ratio = float(number)
        except ValueError:
            ratio = math.nan
        if name and math.isfinite(ratio):
            parsed.append((name, ratio))
        elif entry:
            LOG.warning("%s: ignoring %s: it is not of the form name=number", option, quoted(entry))
    return parsed
