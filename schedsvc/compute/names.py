"""Normalize the older spellings of architectures, hypervisor types and VM modes."""

_SPELLINGS = {
    "hw_architecture": {
        **dict.fromkeys(("i386", "i486", "i586", "x86_32", "x86_32p"), "i686"),
        "amd64": "x86_64",
    },
    "img_hv_type": {"xapi": "xen"},
    "hw_vm_mode": {"pv": "xen", "hv": "hvm", "baremetal": "hvm"},
}

PLATFORM_PROPERTIES = tuple(_SPELLINGS)
"""The image properties that match the three parts of a `supported_instances` entry."""


def canonical(image_property: str, value: str) -> str:
    return _SPELLINGS[image_property].get(value.lower(), value.lower())
