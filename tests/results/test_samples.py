"""A run of the simulator for each schema, kept so that old files go on opening."""

from pathlib import Path

from results.released import h200

from coherence.report.matrix import Matrix
from coherence.report.output import FORMATS
from coherence.results import endings
from coherence.results.read import read
from coherence.results.status import exit_code

SAMPLE = Path(__file__).with_name("samples") / "schema-1.jsonl"
RACY = "memset_then_read[memory=device,offset=0,sync=none]"


def test_schema_1_opens_whole():
    file = read(SAMPLE)
    assert len(file.lines) == SAMPLE.read_bytes().count(b"\n")
    assert (file.finished, file.run.simulated, exit_code(file)) == (True, True, 0)
    rows = {row.id: row for row in file.results}
    assert (rows[RACY].verdict, rows[rows[RACY].fix].verdict) == ("exposed", "pass")
    assert [call.behaviour for call in file.calls] == ["returns early"]
    for name, write in FORMATS.items():  # the notice has no ids
        assert ("hipMemset" if name == "notice" else "memset_then_read") in write(Matrix([file]))


def test_schema_1_with_a_fault_and_an_interruption_opens_whole():
    path = SAMPLE.with_name("schema-1-resumed.jsonl")
    file = read(path)
    assert len(file.lines) == path.read_bytes().count(b"\n")
    assert (file.finished, exit_code(file)) == (True, 4)
    assert [fault.text for fault in endings.faults(file)] == ["Segmentation fault"]
    assert endings.interruptions(file) == ["memset_send~fix"]


def test_the_released_h200_run_opens_whole():
    file = h200()
    assert (file.finished, len(file.rows), exit_code(file)) == (True, 1419, 1)
