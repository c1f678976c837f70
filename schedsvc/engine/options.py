"""The options that volume and compute plugins share."""

from oslo_config import cfg

OWN_GROUP = "schedsvc"

FAILURE_DOMAIN_KEY = cfg.StrOpt(
    "failure_domain_key",
    default="failure_domain",
    help="The aggregate key, or the pool capability, whose value names a failure domain.",
)
FAILURE_DOMAIN_MULTIPLIER = cfg.FloatOpt(
    "failure_domain_weight_multiplier",
    default=1.0,
    min=0,
    help="Weight of a failure domain that holds few of the related servers or volumes.",
)
PACKING_MULTIPLIER = cfg.FloatOpt(
    "packing_weight_multiplier",
    default=1.0,
    min=0,
    help="Weight of keeping room for the flavors or volume types that are asked for.",
)
PACKING_HALF_LIFE = cfg.IntOpt(
    "packing_half_life",
    default=10_000,
    min=10,
    help="The number of later requests after which a request counts half in the learned demand.",
)
