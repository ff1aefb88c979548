import json

import pytest
from audit import made_up

from coherence.cli import audit as command
from coherence.cli import main

REASON = "<img src=x> mended in the next release"


@pytest.fixture
def audit(tmp_path, monkeypatch, capfd):
    def run(entry, *ids, **changes):
        found = made_up.audit(*(made_up.finding(id=name) for name in ids), **changes)
        monkeypatch.setattr(command.launch, "record", lambda *_: None)
        monkeypatch.setattr(command, "analyse", lambda *_: found)
        monkeypatch.chdir(tmp_path)
        (tmp_path / "k.toml").write_text(f'[[known]]\nreason = "{REASON}"\nticket = "T-1"\n{entry}')
        return main(["audit", "--known", "k.toml", "--", "true"]), "".join(capfd.readouterr())

    return run


def test_an_accepted_race_stays_visible_with_its_ticket(audit, tmp_path):
    code, said = audit('id = "aa"', "aa")
    page = next((tmp_path / "audit").glob("*.html")).read_text()
    (stored,) = json.loads((tmp_path / "audit/findings.json").read_text())["findings"]
    assert (code, stored["known"]["ticket"]) == (0, "T-1")
    assert "known race: " in said and "ticket T-1" in said
    assert "ticket T-1" in page and "<img src=x>" not in page


@pytest.mark.parametrize(
    ("entry", "ids", "changes", "code", "message"),
    [
        ('id = "aa"', ["aa", "bb"], {}, 1, "2 races (1 accepted as known)"),
        ('id = "a"', ["aa"], {}, 1, "no finding has this id"),
        ('id = "aa"\nuntil = 2020-01-01', ["aa"], {}, 1, "has expired"),
        ('id = "aa"\nverdict = "possible"', ["aa"], {}, 1, 'needs verdict = "race"'),
        ('id = "aa"\nversions = ["6.2"]', ["aa"], {}, 1, "records no version"),
        ('id = "aa"', ["aa"], {"gaps": made_up.typical().gaps}, 4, "known race"),
        ('ids = "aa"', ["aa"], {}, 2, "line 4: unknown key"),
    ],
)
def test_an_entry_excuses_one_finding_and_no_more(audit, entry, ids, changes, code, message):
    found, said = audit(entry, *ids, **changes)
    assert (found, message in said) == (code, True), said
