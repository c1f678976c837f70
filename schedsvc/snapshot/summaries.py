"""Convert the request summary of a stored decision back to a request in the case format."""

from collections.abc import Mapping

from schedsvc.engine import fields

ZONES_SPEC = "RESKEY:availability_zones"

_MAX_SPECS = 16


def to_request(kind: str, summary: Mapping[str, object]) -> tuple[dict[str, object], list[str]]:
    """Return the request, and a description of each part that the summary does not hold in full."""
    specs = fields.text_values(summary["extra_specs"], "extra_specs")
    missing = [f"the hint {hint}" for hint in fields.texts(summary.get("hints"), "hints")]
    if len(specs) >= _MAX_SPECS or any(text.endswith("...") for pair in specs.items() for text in pair):
        missing.append("some of its extra specs")
    if kind == "volume":
        specs[ZONES_SPEC] = ",".join(fields.texts(summary["availability_zones"], "availability_zones"))
        volume_type = {"name": summary["volume_type"], "extra_specs": specs}
        return {"size": summary["size"], "volume_type": volume_type}, missing
    sizes = {"vcpus": summary["vcpus"], "memory_mb": summary["memory_mb"], "root_gb": summary["disk_gb"]}
    request: dict[str, object] = {key: summary[key] or None for key in ("project_id", "availability_zone")}
    request["flavor"] = {"name": summary["flavor"], **sizes, "extra_specs": specs}
    omitted = ["its server group"] * bool(summary["group_policy"]) + ["its image"] * bool(summary["image"])
    return request, omitted + missing
