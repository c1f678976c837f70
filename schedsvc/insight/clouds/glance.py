"""An image as Nova would describe it to the scheduler."""

from collections.abc import Mapping
from typing import Any

from keystoneauth1 import exceptions, loading
from oslo_config import cfg
from oslo_utils.uuidutils import is_uuid_like

from schedsvc.engine.text import describe, quoted
from schedsvc.insight.clouds.base import Unavailable
from schedsvc.nova import rest
from schedsvc.nova.servers import OLDER_PROPERTY_NAMES

_SECONDS = 30
_NOVAS_PREFIXES = ("hw_", "img_", "os_")
_GLANCES_OWN = ("os_hash_", "os_hidden", "os_glance")


def as_nova_has(given: Mapping[str, Any]) -> dict[str, Any]:
    """The properties that Nova knows, under its names for them."""
    known = {new: given[old] for new, old in OLDER_PROPERTY_NAMES.items() if old in given}
    known |= {
        k: v for k, v in given.items() if k.startswith(_NOVAS_PREFIXES) and not k.startswith(_GLANCES_OWN)
    }
    traits = [
        key.removeprefix("trait:") for key in given if key.startswith("trait:") and given[key] == "required"
    ]
    return known | ({"traits_required": traits} if traits else {})


def image(conf: cfg.ConfigOpts, name: str) -> dict[str, Any]:
    """Glance is asked with Placement's account, the only one that the scheduler has."""
    rest.register(conf, "glance", "image")
    session = loading.load_session_from_conf_options(
        conf, "glance", auth=rest.account(conf, "placement"), timeout=conf.glance.timeout or _SECONDS
    )
    client = loading.load_adapter_from_conf_options(conf, "glance", session=session, version="2")
    try:
        wanted = {"id" if is_uuid_like(name) else "name": name, "visibility": "all"}
        found = client.get("/images", params=wanted, raise_exc=True, log=False).json()["images"]
    except (exceptions.ClientException, ValueError, LookupError) as error:
        raise Unavailable(f"cannot ask Glance: {describe(error)}; --image-property does without") from None
    if len(found) != 1:
        raise Unavailable(f"Glance shows {len(found) or 'no'} images for {quoted(name)}; give the id of one")
    return {"id": found[0]["id"], "disk_format": found[0].get("disk_format"), "properties": found[0]}
