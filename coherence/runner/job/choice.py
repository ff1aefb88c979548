"""From a selection to its variants. Any id of a results file selects the row that it names."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from coherence import fuzz
from coherence.errors import InputError
from coherence.oracle import APIS
from coherence.oracle.plan import fewer_collections, plan
from coherence.program import Listing, Variant
from coherence.program.loading import Selection, call_table, catalogue
from coherence.program.memory import MEMORY


def built_in(ids: Iterable[str] = ()) -> list[Variant]:
    """With the random programs that are among `ids`."""
    names = dict.fromkeys(name.partition("~")[0] for name in ids)
    # The call table goes first: UCX makes a memset wait on any buffer that it has seen.
    return [*call_table(), *catalogue(), *filter(None, map(fuzz.named, names))]


def chosen(selection: Selection, variants: Sequence[Variant]) -> list[Variant]:
    """An excluded memory kind also drops the variants that use it without saying so in their id."""
    kinds = set(selection.exclude).intersection(MEMORY)
    kept = [
        variant
        for variant in selection.apply(variants)
        if not any(kinds & _kinds(each) for each in (variant.listing, *variant.controls))
    ]
    if not kept:
        raise InputError(
            f"every variant uses {' or '.join(sorted(kinds))} memory; loosen --exclude"
        )
    return with_twins(selection.keep, kept, APIS)


def excluded(selection: Selection, kept: Sequence[Variant]) -> list[str]:
    """The hashes of the kit's tests that --exclude, or the lack of --dangerous, takes out."""
    every, ids = built_in(selection.keep), {variant.id for variant in kept}
    wider = (replace(selection, exclude=(), dangerous=on) for on in {selection.dangerous, True})
    return sorted({v.listing.hash for one in wider for v in one.apply(every) if v.id not in ids})


def with_twins(
    patterns: Sequence[str], variants: Sequence[Variant], apis: Sequence[str]
) -> list[Variant]:
    """A pattern with a `~` keeps only the variants that have such a twin."""
    of_twins = [pattern for pattern in patterns if "~" in pattern]
    if not of_twins:
        return list(variants)
    ids = {v.id: [entry.id for api in apis for entry in plan([v], api)] for v in variants}
    for pattern in of_twins:
        if not any(pattern in name for names in ids.values() for name in names):
            raise InputError(
                f"-k {pattern!r} matches no twin. `coherence explain` names a variant's twins."
            )
    return [v for v in variants if any(p in name for p in patterns for name in ids[v.id])]


def places(selection: Selection, count: int, seed: int) -> list[Variant]:
    """The chosen random programs, before the machine has had its say in them."""
    plain = replace(selection, keep=[fuzz.plain_id(pattern) for pattern in selection.keep])
    return plain.apply(fuzz.variants(count, seed, selection.exclude))


@fewer_collections()
def drawn(
    selection: Selection, chosen: Iterable[Variant], runnable: Callable[[Listing], bool]
) -> list[Variant]:
    """The programs for those places."""
    axes = (place.values for place in chosen)
    return [fuzz.drawn(at["seed"], at["n"], selection.exclude, runnable) for at in axes]


def _kinds(listing: Listing) -> set[str]:
    return listing.peer_memories | {buffer.memory for buffer in listing.buffers}
