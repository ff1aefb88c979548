"""The exit code of `run`, for results that a test has made."""

from coherence.report.matrix import Matrix
from coherence.results import status
from coherence.results.columns import Column
from coherence.results.known import NOTHING_KNOWN


def exit_code(file, baseline=None, known=NOTHING_KNOWN):
    if baseline is None:
        return status.exit_code(file, known)
    column = baseline if isinstance(baseline, Column) else Column.of(baseline)
    return Matrix([file], baseline=column, known=known).status
