"""The non-blocking form of a random program's collectives."""

from coherence.fuzz.drawing import Dice
from coherence.oracle import edits
from coherence.program import Listing, steps
from coherence.program.effects import Op


def with_collectives_posted(listing: Listing, dice: Dice) -> Listing | None:
    """Each is waited for at once, or a step or two later. None: it has no such collective."""
    found = None
    for index, step in reversed(list(listing.doing({Op.COLLECTIVE}))):
        so_far = found or listing
        request = edits.new_request(so_far)
        if posted := step.posted(request):
            wait = min(index + dice.pick((1, 1, 2, 3)), len(so_far.steps))
            found = edits.changed(so_far, {index: [posted], wait: [steps.Wait(request)]}, [index])
    return found
