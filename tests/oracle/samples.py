"""Programs for the oracle's tests."""

from functools import cache, partial

from coherence import Program
from coherence.fuzz.choosing import valid
from coherence.fuzz.draft import Dice
from coherence.fuzz.drawing import Drawing


def built(body, *args, **params):
    p = Program()
    body(p, *args, **params)
    return p.build()


@cache
def drawn(count):
    """Not sifted as `--fuzz` sifts them, so some race with a free."""
    return [
        valid(partial(Drawing, Dice(f"test {n}"), (), n % 4 == 0, n % 3 == 0), 2 + n % 5, 0.7)
        for n in range(count)
    ]


@cache
def with_all_steps(count):
    """Shorter programs, more of them with MPI."""
    return [
        valid(partial(Drawing, Dice(f"all {n}"), (), n % 5 < 2, n % 4 == 0), 2 + n % 3, 0.7)
        for n in range(count)
    ]


@cache
def with_libraries(count):
    """Threads, descriptors, modules, one-sided MPI, non-blocking sums, IPC and reuse."""
    return [built(_library_program, Dice(f"library {n}")) for n in range(count)]


def _library_program(p, dice):
    buffers = [p.alloc(dice.pick(("device", "pinned", "managed")), 64) for _ in range(2)]
    shared = p.alloc("device", 64)
    biases = [p.alloc("pinned", 16) for _ in range(2)]
    streams = [p.stream("nonblocking") for _ in range(2)]
    descriptors, handles = [p.descriptor(), p.descriptor()], [None, None, p.handle()]

    def product(n):
        descriptor = dice.pick([descriptors[0], descriptors[n]])
        p.set_bias(descriptor, biases[n])
        p.matmul(descriptor, dice.pick([buffers[n]] * 3 + buffers), streams[n], dice.pick(handles))

    def threads():
        p.sync_device(1)  # joins earlier threads, and waits for nothing
        for n in range(2):
            with p.thread():
                if dice.chance(0.6):
                    with p.lock(dice.pick(("a", "a", "b"))):
                        product(n)
                elif dice.chance(0.5):
                    product(n)
                else:
                    p.kernel(streams[n], write=dice.pick(buffers))
                if dice.chance(0.5):
                    p.sync(streams[n])

    def module():
        cache = dice.pick(("none", "address", "content", "evicting"))
        loaded = p.load_module(dice.pick((0, 1)), dice.pick((0, 1)), cache)
        p.launch(loaded, stream := dice.pick(streams), dice.pick(buffers))
        if dice.chance(0.8):
            p.sync(stream)
        if dice.chance(0.7):
            p.unload_module(loaded)

    def iallreduce(send):
        return p.iallreduce(send, next(each for each in buffers if each != send))

    def in_an_epoch(buf):
        call, flush = dice.pick((p.put, p.get)), dice.pick(("fence", "pscw"))
        if dice.chance(0.3):
            return call(buf, flush=flush)
        return call(shared, flush=flush, side="target")

    def posted():
        request = dice.pick((p.put, p.get, iallreduce, in_an_epoch))(dice.pick(buffers))
        if dice.chance(0.5):
            p.host_write(dice.pick(buffers))
        p.wait(request)

    def ipc():
        p.kernel(stream := dice.pick(streams), write=shared)
        release = dice.pick(("default", "system"))
        p.ipc_read(
            shared, p.record(stream, release=release, ipc=True) if dice.chance(0.6) else None
        )

    def reuse():
        p.free(buffers[0])
        buffers[0] = p.reuse(buffers[0])
        p.host_write(buffers[0])

    def errors():
        p.bad_call(clear=dice.chance(0.5))
        p.check_error()

    def read():
        p.host_read(dice.pick(buffers))

    parts = (threads, threads, module, module, posted, ipc, reuse, errors, read, p.sync_device)
    for _ in range(dice.pick((1, 2, 3))):
        dice.pick(parts)()
