from coherence import Program, case


@case.smoke(memory=["pinned"], size=[64])
@case(memory=["device", "pinned"], size=[64])
@case.full(memory=["device", "pinned"], size=[64, 1 << 20])
def clear_then_receive(p: Program, memory: str, size: int) -> None:
    """A queued zero fill can land after the message.

    Source: pytorch/pytorch issue 38642.
    """
    buf = p.alloc(memory, size)
    p.memset(buf, p.stream("nonblocking"))
    p.recv(buf)
