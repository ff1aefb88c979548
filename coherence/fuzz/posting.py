"""The non-blocking form of a random program's collectives."""

from coherence.fuzz.drawing import Dice
from coherence.oracle import edits
from coherence.program import Listing, steps
from coherence.program.effects import Op


def with_collectives_posted(listing: Listing, dice: Dice) -> Listing:
    """Each that has such a form is waited for at once, or a step or two later."""
    for index, step in reversed(list(listing.doing({Op.COLLECTIVE}))):
        request = edits.new_request(listing)
        if posted := step.posted(request):
            wait = min(index + dice.pick((1, 1, 2, 3)), len(listing.steps))
            listing = edits.changed(
                listing, {index: [posted], wait: [steps.Wait(request)]}, [index]
            )
    return listing
