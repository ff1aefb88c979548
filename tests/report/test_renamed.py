"""A test whose id changed while its program stayed is one test in every view."""

import json
import re

from report.screens import screen
from results.made_up import file, header, result

from coherence.report.matrix import Matrix
from coherence.report.output import FORMATS
from coherence.results.known import Known, KnownFault


def run(day, *rows):
    return file(result("good", "pass"), *rows, run=header(f"6.{day}", started=f"2026-01-0{day}"))


def same(name, verdict):
    return result(name, verdict, hash="1")


def table(matrix):
    return {key.id: matrix.outcomes(key) for key in matrix.rows if key.id != "good"}


def test_it_has_one_line_and_its_change_is_a_finding():
    matrix = Matrix([run(1, same("old", "masked")), run(2, same("new", "exposed"))])
    assert table(matrix) == {"new": ["masked", "exposed"]}
    assert [(one.kind, one.rows[0].id) for one in matrix.findings] == [("worse", "new")]
    assert not any(map(matrix.about, matrix.columns))
    data = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', FORMATS["html"](matrix))[1])
    assert [[data["pool"][cell] is None for cell in line] for line in data["cells"]] == [
        [False, False]
    ] * 2


def test_its_history_goes_on():
    nights = [same("old", "pass"), same("old", "violation"), same("new", "pass")]
    matrix = Matrix([run(day, row) for day, row in enumerate(nights, 1)], history=True)
    (episode,) = matrix.episodes
    assert (episode.broke, episode.recovered) == tuple(it.name for it in matrix.columns[1:])
    assert "Lacks" not in screen(matrix)


def test_a_known_fault_still_names_it_by_the_id_that_it_had():
    files = [run(1, same("old", "violation")), run(2, same("new", "pass"))]
    matrix = Matrix(files, known=Known([KnownFault("old", "why")]))
    assert matrix.status == 0 and "| new | violation (known) | pass |" in FORMATS["markdown"](
        matrix
    )


def test_two_tests_with_one_program_keep_their_lines():
    old = run(1, same("a", "exposed"), same("b", "masked"))
    assert table(Matrix([old, run(2, same("b", "masked"))])) == {
        "a": ["exposed", ""],
        "b": ["masked", "masked"],
    }
