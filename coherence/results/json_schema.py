"""The JSON Schema of a line of results. Run this module to write docs/results.schema.json."""

import json

import msgspec

from coherence.results.schema import SCHEMA, AnyLine


def text() -> str:
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"One line of a coherence results file, format {SCHEMA}",
        **msgspec.json.schema(AnyLine),
    }
    return json.dumps(document, indent=1, sort_keys=True) + "\n"


if __name__ == "__main__":
    print(text(), end="")
