"""An image as Nova would describe it to the scheduler."""

from typing import Any

from keystoneauth1 import exceptions, loading
from oslo_config import cfg
from oslo_utils.uuidutils import is_uuid_like

from schedsvc.compute.query import image_properties
from schedsvc.engine.text import describe, quoted
from schedsvc.insight.inspector import Unavailable
from schedsvc.nova import rest

_SECONDS = 30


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
    properties = {key: value for key, value in found[0].items() if image_properties.is_read(key)}
    return {"id": found[0]["id"], "disk_format": found[0].get("disk_format"), "properties": properties}
