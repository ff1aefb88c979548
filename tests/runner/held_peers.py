"""Programs in which a delay of the peer's calls could leave the ranks waiting for each other."""

from coherence import case


@case(match=["tag", "any_tag"], then=["recv", "wait", "same_buffer"])
def later_message_needed(p, match, then):
    """The second receive can match only after the first, which the peer would hold back."""
    a, b = p.alloc("pinned", 64), p.alloc("pinned", 64)
    options = {"tag": 0} if match == "tag" else {"any_tag": True, "any_source": True}
    first = p.irecv(a, **options)
    if then == "recv":
        p.recv(b, **options)
    else:
        p.wait(p.irecv(b if then == "wait" else a, **options))
    p.wait(first)
    p.host_read(a)


@case(flush=["fence", "pscw"])
def epochs_overlap(p, flush):
    """They close in another order than they opened, with messages and a collective between."""
    a, b, c, d = (p.alloc("pinned", 64) for _ in range(4))
    written, read = p.put(a, flush=flush, side="target"), p.get(b, flush=flush, side="target")
    p.wait(p.put(c, flush=flush))
    p.recv(d, any_tag=True, any_source=True)
    p.barrier()
    p.wait(read)
    p.wait(written)
    p.wait(p.get(b, flush=flush))
    p.wait(p.put(a, flush=flush))


@case()
def wildcards_beside_other_messages(p):
    """No wildcard may take a message that is meant for another receive."""
    parts = [p.alloc("pinned", 64) for _ in range(6)]
    requests = [
        p.irecv(parts[0], any_source=True, any_tag=True, source="next"),
        p.irecv(parts[1], any_source=True, any_tag=True),
        p.irecv(parts[2], any_source=True, tag=0, source="next"),
        p.irecv(parts[3], any_source=True, tag=0),
    ]
    p.send(parts[4], tag=0)
    p.sendrecv(parts[4], parts[5])
    p.wait(*requests)
    p.host_read(parts[1])
