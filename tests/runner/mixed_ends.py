from coherence import case


@case(call=["send", "recv", "sendrecv"], source=["pinned", "device"])
def message(p, call, source):
    target = "device" if source == "pinned" else "pinned"
    if call == "send":
        p.send(p.alloc(source, 2048), peer_memory=target)
    elif call == "recv":
        p.recv(p.alloc(target, 2048), peer_memory=source)
    else:
        p.sendrecv(p.alloc(source, 2048), p.alloc(target, 2048))
