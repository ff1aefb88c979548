"""A known vendor bug in words."""

from coherence.results.vendor_bugs import VendorBug


def vendor_lines(bug: VendorBug) -> list[str]:
    """Plain sentences: its name, the versions, the source and the workaround."""
    return [
        f"{bug.lead} ({bug.id}): {bug.name}.",
        f"Versions: {bug.versions}.",
        f"Source: {bug.source}.",
        f"Workaround: {bug.workaround}",
    ]
