"""What each verdict means."""

MEANINGS = {
    "violation": "Correct code gave wrong data, or a call did not wait as documented: a bug in the "
    "runtime, the driver or MPI.",
    "crashed": "A rank died.",
    "hung": "A rank stopped answering.",
    "error": "A call failed.",
    "exposed": "Code that lacks a synchronization gave wrong data. The runtime may do that, so "
    "such code must be fixed.",
    "varies": "The call waited in some trials and not in others.",
    "returns early": "The call returned while earlier GPU work was still to run.",
    "unseen": "Code that lacks a synchronization gave right data, and no wait explains it. No "
    "proof of safety.",
    "masked": "Code that lacks a synchronization gave right data, because a call happened to wait. "
    "An upgrade can end that.",
    "waits": "The call did not return until earlier GPU work was done.",
    "inconclusive": "Correct code gave right data, but nothing showed that the test could fail.",
    "pass": "Correct code gave right data, in a test that was shown able to fail.",
    "skipped": "This machine cannot run it.",
}
