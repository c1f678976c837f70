"""Fetch an image from Glance, in the form in which Nova would pass it to the scheduler."""

from keystoneauth1 import exceptions, loading
from oslo_config import cfg
from oslo_utils.uuidutils import is_uuid_like

from schedsvc.compute.query import image_properties
from schedsvc.config import keystone
from schedsvc.engine.text import describe, quoted
from schedsvc.insight.inspector import Image, Unavailable

_TIMEOUT = 30


def image(conf: cfg.ConfigOpts, name: str) -> Image:
    """Find an image by name or id, with the [placement] account, which is the scheduler's only one."""
    keystone.register(conf, "glance", "image")
    session = loading.load_session_from_conf_options(
        conf, "glance", auth=keystone.account(conf, "placement"), timeout=conf.glance.timeout or _TIMEOUT
    )
    client = loading.load_adapter_from_conf_options(conf, "glance", session=session, version="2")
    try:
        query = {"id" if is_uuid_like(name) else "name": name, "visibility": "all"}
        images = client.get("/images", params=query, raise_exc=True, log=False).json()["images"]
    except (exceptions.ClientException, ValueError, LookupError) as error:
        raise Unavailable(f"cannot ask Glance: {describe(error)}; --image-property does without") from None
    if len(images) != 1:
        raise Unavailable(f"Glance shows {len(images) or 'no'} images for {quoted(name)}; give the id of one")
    properties = {key: value for key, value in images[0].items() if image_properties.is_read(key)}
    return {"id": images[0]["id"], "disk_format": images[0].get("disk_format"), "properties": properties}
