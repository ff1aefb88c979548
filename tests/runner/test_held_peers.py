"""Epochs and shared tags under delays, on rings in which the two neighbours are one or differ."""

import pytest
from runner.running import HERE, run


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_no_delay_deadlocks_or_lets_another_message_match(ranks, tmp_path):
    ran = run(tmp_path / "r.jsonl", cases=HERE / "held_peers.py", trials=1, ranks=ranks)
    assert ran.code == 0, ran.said
    proven = "epochs_overlap[flush=fence]", "epochs_overlap[flush=pscw]"
    for name in (*proven, "wildcards_beside_other_messages"):
        assert ran.rows[name]["verdict"] == "pass", ran.rows[name]["reason"]
        assert ran.rows[name]["gated"]["trials"] >= ranks
    assert all(row["natural"]["trials"] for row in ran.rows.values())
