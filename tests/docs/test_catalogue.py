"""What the docs rely on in the catalogue as a whole."""

import ast

from launch import ROOT

import coherence
from coherence.program.loading import call_table, catalogue


def test_excluding_managed_drops_every_managed_buffer():
    for variant in catalogue() + call_table():
        listings = (variant.listing, *variant.controls)
        kinds = {buffer.memory for listing in listings for buffer in listing.all_buffers}
        assert ("managed" in kinds) == ("managed" in variant.id), variant.id


def test_the_catalogue_uses_only_what_a_users_case_can():
    for path in (ROOT / "mpi_cases").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("coherence"):
                assert node.module == "coherence", path
                assert {alias.name for alias in node.names} <= set(coherence.__all__), path
            elif isinstance(node, ast.Import):
                assert not any(alias.name.startswith("coherence") for alias in node.names), path
