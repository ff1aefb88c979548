"""The decision after each gated trial, with no GPU and no MPI."""

from itertools import chain, cycle, repeat

from coherence.results.schema import Tally
from coherence.runner.measure.forcing import (
    CONVINCING_WAIT,
    LONGEST_GATE,
    GatedCounts,
    GatedTrial,
    Limits,
    after,
)
from coherence.runner.measure.trials import Budget

FIRST = CONVINCING_WAIT / 4
RACY = Limits(trials=4, roots=1, racy=True, first_gate=FIRST)
ORDERED = RACY._replace(racy=False)
RIGHT = GatedTrial(counts=True, tally=Tally(1, 0))
WRONG = GatedTrial(counts=True, wrong=True, tally=Tally(1, 1), mismatches=("stale",))
RAN_OUT = RIGHT._replace(counts=False)
WAITED = RAN_OUT._replace(waited=2)


def settle(trials, limits=RACY):
    """The counts, and the length of each trial's gate."""
    counts, gates = GatedCounts(limits.first_gate), []
    for trial in trials:
        gates.append(counts.seconds)
        counts = after(trial, counts, limits)
        if counts.settled:
            return counts, gates
        assert len(gates) < 100
    raise AssertionError("not settled")


def test_it_ends_once_enough_trials_have_counted():
    counts, gates = settle(repeat(WRONG))
    assert (counts.tally, counts.proven, counts.discarded) == (Tally(4, 4), True, 0)
    assert gates == [FIRST] * 4
    counts, _ = settle(repeat(RIGHT), ORDERED)
    assert (counts.counted, counts.exposed, counts.proven) == (4, False, False)


def test_it_goes_on_until_each_rank_has_been_the_root():
    trials = (RIGHT._replace(root=root) for root in (0, 1, 0, 1, 0, 1, 2, 0))
    assert settle(trials, RACY._replace(roots=3))[0].counted == 7


def test_a_gate_that_runs_out_doubles_and_its_trial_is_discarded():
    counts, gates = settle(chain([RAN_OUT] * 2, repeat(WRONG)))
    assert gates == [FIRST, 2 * FIRST, *[4 * FIRST] * 4]
    assert (counts.tally, counts.discarded) == (Tally(4, 4), 2)


def test_a_gate_has_a_longest_length():
    counts, gates = settle(repeat(RAN_OUT))
    assert gates[-2] <= LONGEST_GATE < gates[-1]
    assert (counts.counted, counts.waited, counts.tally) == (0, None, Tally())


def test_a_gate_with_no_proven_power_is_not_lengthened():
    assert settle(repeat(RAN_OUT), ORDERED._replace(may_lengthen=False))[1] == [FIRST]


def test_one_step_that_waits_out_ever_longer_gates_masks_a_race():
    counts, gates = settle(repeat(WAITED))
    assert gates == [FIRST, 2 * FIRST, 4 * FIRST]
    assert (counts.waited, counts.tally, counts.discarded) == (2, Tally(3, 0), 0)


def test_waits_in_changing_steps_or_in_an_ordered_program_mask_nothing():
    assert settle(cycle([WAITED, WAITED, WAITED._replace(waited=3)]))[0].waited is None
    assert settle(repeat(WAITED), ORDERED)[0].waited is None


def test_a_trial_that_counts_ends_a_streak_of_waits():
    counts, _ = settle(cycle([WAITED, WAITED, RIGHT]))
    assert (counts.waited, counts.counted) == (None, 4)


def test_wrong_data_behind_a_gate_that_ran_out_is_told_but_proves_nothing():
    counts, gates = settle(repeat(WRONG._replace(counts=False, waited=2)))
    assert (counts.exposed, counts.proven, counts.waited) == (True, False, None)
    assert counts.tally.wrong == len(gates) and gates[-1] == 8 * CONVINCING_WAIT


def test_an_address_that_never_comes_back():
    counts, gates = settle(repeat(RIGHT._replace(reused=False)))
    assert counts.never_reused and gates == [FIRST] * 7
    assert not settle(chain([RIGHT], repeat(RIGHT._replace(reused=False))))[0].never_reused


def test_the_trial_in_which_a_wait_was_overtaken_is_the_one_to_tell():
    telling = WRONG._replace(overtaken=True, mismatches=("overtaken",))
    counts, _ = settle([WRONG, telling, WRONG, RIGHT._replace(overtaken=True)])
    assert (counts.overtaken, counts.mismatches) == (True, ("overtaken",))
    assert not settle(repeat(RIGHT._replace(overtaken=True)))[0].overtaken


def test_a_control_stops_at_its_first_wrong_trial_but_tries_each_root():
    control = RACY._replace(once_proven=1)
    assert settle(repeat(WRONG), control)[0].tally == Tally(1, 1)
    assert settle(chain([RIGHT, RIGHT], repeat(WRONG)), control)[0].tally == Tally(3, 1)
    assert settle(repeat(RIGHT), control)[0].tally == Tally(4, 0)
    both = cycle([WRONG, WRONG._replace(root=1)])
    assert settle(both, control._replace(roots=2))[0].roots == {0, 1}


def test_ranks_on_one_gpu_divide_a_suites_trials_but_not_the_users():
    default = Budget.of("default")
    assert default.shared_by(1) == default
    assert [default.shared_by(ranks).gated for ranks in (2, 8)] == [2, 2]
    assert [default.shared_by(ranks).natural for ranks in (2, 8)] == [10, 3]
    assert Budget.of("default", trials=6).shared_by(2) == Budget.of("default", trials=6)


def test_a_correct_program_stops_lengthening_a_gate_that_a_call_waits_out():
    counts, gates = settle(repeat(WAITED), ORDERED)
    assert gates == [FIRST, 2 * FIRST, 4 * FIRST]
    assert (counts.counted, counts.tally) == (0, Tally())


def test_certain_races_need_fewer_trials_unless_the_user_names_a_number():
    fewer = Budget.of("default").with_certain_races()
    assert (fewer.gated, fewer.natural) == (1, 5)
    assert Budget.of("default", trials=7).with_certain_races() == Budget.of("default", trials=7)
