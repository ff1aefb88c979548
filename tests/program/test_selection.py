"""The variants of a case, and choosing among them."""

import pytest

from coherence import CaseError
from coherence.program.loading import Selection, from_files

COPIES = '''
from coherence import case

@case.smoke(memory=["device"], size=[64])
@case(memory=["device", "pinned"], size=[64])
@case.full(memory=["device"], size=[64, 4096])
@case.dangerous(memory=["managed"], size=[64])
def fill(p, memory, size):
    """Fills
    a buffer. Source: a ticket."""
    p.memset(p.alloc(memory, size))
    p.control(idle)

def idle(p):
    p.sync_device()
'''
SMOKE, PINNED = "fill[memory=device,size=64]", "fill[memory=pinned,size=64]"
LARGE, MANAGED = "fill[memory=device,size=4096]", "fill[memory=managed,size=64]"


@pytest.fixture
def variants(tmp_path):
    (tmp_path / "fills.py").write_text(COPIES)
    (tmp_path / "other.py").write_text("from coherence import case\n@case()\ndef plain(p): pass")
    return from_files([tmp_path / "fills.py", tmp_path / "other.py"])


def test_a_variant_describes_itself(variants):
    first = variants[0]
    assert (first.id, first.case, first.family, first.depth) == (SMOKE, "fill", "fills", "smoke")
    assert (first.doc, first.source) == ("Fills a buffer.", "a ticket")
    assert first.params == {"memory": "device", "size": "64"}
    assert [each.describe("hip") for each in first.controls] == [["hipDeviceSynchronize()"]]


@pytest.mark.parametrize(
    ("selection", "ids"),
    [
        (Selection(), [SMOKE, PINNED, "plain"]),
        (Selection(suite="smoke"), [SMOKE]),
        (Selection(suite="full"), [SMOKE, PINNED, LARGE, "plain"]),
        (Selection(dangerous=True), [SMOKE, PINNED, MANAGED, "plain"]),
        (Selection(keep=["pinned", "plain"]), [PINNED, "plain"]),
        (Selection(keep=[SMOKE]), [SMOKE]),
        (Selection(keep=["fill"], exclude=["device"]), [PINNED]),
        (Selection(exclude=["pool", "4096"]), [SMOKE, PINNED, "plain"]),
        (Selection(families=["other"]), ["plain"]),
    ],
)
def test_what_is_chosen(variants, selection, ids):
    assert [variant.id for variant in selection.apply(variants)] == ids


@pytest.mark.parametrize(
    ("selection", "words"),
    [
        (Selection(keep=["plain", "fil1"]), "-k 'fil1' matches nothing. Did you mean fill?"),
        (Selection(keep=["4096"]), "needs --suite full"),
        (Selection(keep=["managed"], suite="full"), "needs --dangerous"),
        (Selection(exclude=["zzz"]), "--exclude 'zzz' matches nothing"),
        (Selection(families=["fill"]), "choose from fills, other"),
        (Selection(exclude=["l"]), "no test is left"),
    ],
)
def test_a_choice_that_would_silently_do_nothing_is_refused(variants, selection, words):
    with pytest.raises(CaseError) as caught:
        selection.apply(variants)
    assert words in str(caught.value)
