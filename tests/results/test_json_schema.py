import json
import lzma

import jsonschema
from launch import ROOT

from coherence.results import json_schema

PUBLISHED = ROOT / "docs/results.schema.json"
STORED = [*ROOT.glob("reports/*/*.jsonl"), *ROOT.glob("tests/results/samples/*.jsonl")]
PACKED = ROOT / "reports/h200/2-ranks.jsonl.xz"


def shape(value):
    """Lines that differ only in their values validate alike, and there are thousands."""
    if isinstance(value, dict):
        return frozenset((key, shape(item)) for key, item in value.items() if key != "params")
    return frozenset(map(shape, value)) if isinstance(value, list) else type(value)


def test_the_published_schema_is_current():
    command = "python -m coherence.results.json_schema > docs/results.schema.json"
    assert PUBLISHED.read_text() == json_schema.text(), f"run: {command}"


def test_stored_results_follow_the_schema():
    validator = jsonschema.Draft202012Validator(json.loads(PUBLISHED.read_text()))
    validator.check_schema(validator.schema)
    texts = [*(path.read_bytes() for path in STORED), lzma.decompress(PACKED.read_bytes())]
    lines = (json.loads(line) for text in texts for line in text.splitlines())
    kinds = {(shape(line), line.get("verdict"), line.get("behaviour")): line for line in lines}
    for line in kinds.values():
        validator.validate(line)
    result = next(line for line in kinds.values() if line["type"] == "result")
    assert not validator.is_valid(result | {"verdict": "fine"})
