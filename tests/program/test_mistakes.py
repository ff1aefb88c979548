"""A mistake in a case or a case file is refused, with the file, the line and the cause."""

import pytest

from coherence import CaseError
from coherence.program.loading import from_files

HEAD = """\
from coherence import Program, case
@case()
def mistake(p):
    a, b, host = p.alloc("device", 64), p.alloc("device", 64), p.alloc("pinned", 64)
    s, pool, d = p.stream("nonblocking"), p.alloc("pool", 64), p.descriptor()
"""
# In each, the last line is the one to blame, unless another is marked.
IN_A_CASE = [
    ("p.alloc('vram', 64)", "unknown memory kind 'vram'; choose from device, "),
    ("p.thread()", "write `with p.thread():`"),
    ("with p.thread(): p.lock()", "write `with p.lock():`"),
    ("p.alloc(['device'], 64)", "unknown memory kind"),
    ("p.alloc('device', 0)", "size must be a whole number from 1 to 1,073,741,824, not 0"),
    ("p.alloc('device', 64.0)", "not 64.0"),
    ("p.alloc('device', True)", "not True"),
    ("p.alloc('device', 1 << 40)", "size must be"),
    ("p.alloc('device', 64, device=-1)", "device must be"),
    ("p.stream('default')", "unknown stream kind"),
    ("a[0:65]", "out of bounds: buf0 has 64 bytes"),
    ("a[8:8]", "is empty"),
    ("a[8:16][0:9]", "has 8 bytes"),
    ("a[3]", "take a byte range"),
    ("a[0:64:2]", "take a byte range"),
    ("a[0:64 / 2]", "whole numbers"),
    ("p.memset(s)", "expected a buffer from p.alloc()"),
    ("p.memset(a, 0)", "expected a stream from p.stream(), not 0"),
    ("p.memset(Program().alloc('device', 64))", "belongs to another program"),
    ("p.memcpy(a, b[:32])", "must be of one size"),
    ("p.memcpy(a[:32], a[16:48])", "overlap"),
    ("p.memcpy_peer(a, b)", "two different GPUs"),
    ("p.kernel(s)", "needs write=, read= or both"),
    ("p.kernel(a, write=b)", "expected a stream"),
    ("p.free(a[:32])", "free the whole of buf0"),
    ("p.free(a, s)", "only pool memory"),
    ("p.free(a)\np.free(a)", "already freed"),
    ("p.free(pool, s)\np.memset(pool[4:8])", "already freed"),
    ("p.reuse(a)", "reuse a freed buffer"),
    ("p.free(pool, s)\np.reuse(pool)", "allocated on a stream"),
    ("p.free(a)\np.reuse(a)\np.reuse(a)", "reused already"),
    ("p.record(s, release='all')", "unknown release"),
    ("p.wait_event(s, s)", "expected an event"),
    ("p.sync(a)", "expected a stream or an event"),
    ("p.send(a, peer_memory='host')", "unknown memory kind"),
    ("p.isend(a)  # here\np.memset(b)", "never waited for"),
    ("p.wait(r := p.irecv(a))\np.wait(r)", "already"),
    ("p.wait(p.send(a))", "expected a request"),
    ("p.put(a, flush='all')", "unknown flush"),
    ("p.put(a, flush='fence', side='peer')", "unknown side"),
    ("p.get(a, side='target')", "a target takes no part in a flush"),
    ("p.wait(p.put(a, flush='pscw', side='target')); p.free(a)", "window cannot be freed"),
    ("p.recv(a, peer_size=65)", "peer_size must be a whole number from 1 to 64"),
    ("p.send(a, peer_size=63)", "peer_size must be a whole number from 64 to"),
    ("p.recv(a, peer_size=6); p.allreduce(a, b)", "multiples of 4"),
    ("p.send(a, tag=-1)", "tag must be"),
    ("p.recv(a, tag=0, any_tag=True)", "not both"),
    ("p.reduce(a[:6], b[:6])", "multiples of 4"),
    ("p.allreduce(a[:32], a[16:48])", "overlap"),
    ("p.alltoall(a, a)", "overlap"),
    ("p.allgather(a[:8], a)", "overlap"),
    ("p.memset(a, value=256)", "value must be a whole number from -1 to 255"),
    ("a.strided(8, 4)", "stride must be a whole number from 8"),
    ("a.strided(65, 65)", "block must be"),
    ("a.strided(4, 8)[:4]", "take the byte range first"),
    ("a.strided(4, 8).strided(1, 2)", "strided already"),
    ("p.alloc('device', 1 << 20).strided(1, 2)", "the limit is 4,096"),
    ("p.kernel(s, write=a.strided(4, 8))", "is strided, which only"),
    ("p.allreduce(a.strided(4, 8), b.strided(4, 8))", "is strided, which only"),
    ("p.memcpy(a.strided(4, 8), b.strided(8, 16))", "the same block"),
    ("p.sendrecv(a.strided(4, 8), a[2:].strided(4, 8))", "overlap"),
    ("p.kernel(s, read=[])", "a list of 1 to 64"),
    ("p.kernel(s, read=[a, s])", "expected a buffer"),
    ("p.host_function(s)", "needs write=, read= or both"),
    ("p.alloc('device', 64, keep=False)", "for pool memory"),
    ("p.alloc('pool', 64, keep=False)", "one release threshold"),
    ("p.destroy(p.stream('null'))", "cannot be destroyed"),
    ("p.destroy(s)\np.sync(s)", "destroyed"),
    ("p.destroy(p.record(s, ipc=True))", "another rank"),
    ("p.sync(p.create_event())", "record event1 first"),
    ("p.peer_access(False)", "before the first p.alloc"),
    ("p.stream('null', fresh=True)", "cannot be fresh"),
    ("p.record(s, event=s)", "expected an event"),
    ("p.record(s, event=p.record(s), release='system')", "keeps the flags"),
    ("p.record(p.stream('null', 1), event=p.record(s))", "different GPUs"),
    ("p.send(a, to='left')", "unknown neighbour 'left'; choose from next, previous"),
    ("p.start(p.isend(a))", "start takes a request from p.send_init()"),
    ("p.wait(p.send_init(a))", "call p.start() first"),
    ("p.start(r := p.send_init(a))\np.start(r)", "still active"),
    ("p.start(r := p.recv_init(a))\np.wait(r)\np.start(r)", "never waited for"),
    ("p.start(r := p.send_init(a))  # here\np.wait(r)\np.free(a)", "cannot be freed"),
    ("p.wait(r := p.isend(a), r)", "already"),
    ("p.wait(p.put(a), p.isend(b))", "takes no put or get"),
    ("p.poll(p.get(a))", "takes no put or get"),
    ("p.allreduce(a, b, stream=p.stream('null', 1))", "the rank's own GPU"),
    ("p.atomic_add(s, a, 'double')", "unknown kind of atomic"),
    ("p.record(s, event=p.record(s), fresh='yes')", "keeps the flags"),
    ("p.put(a.strided(4, 8))", "strided"),
    ("p.atomic_add(s, a[:6])", "multiples of 4"),
    ("p.atomic_add(s, a, 'float')\np.memset(a)", "nothing else writes it"),
    ("p.capture(s)", "write `with p.capture():`"),
    ("with p.capture(p.stream('null')): pass", "null stream cannot be captured"),
    ("with p.capture(s): pass", "has no work"),
    ("with p.capture(s): p.memset(a)", "cannot be captured"),
    ("with p.capture(s): p.sync(s)", "cannot be captured"),
    ("with p.capture(s): p.send(a)", "cannot be captured"),
    ("with p.capture(s): p.memset(a, p.stream('blocking'))", "is not capturing"),
    ("with p.capture(s): p.memcpy(a, p.alloc('pageable', 64), s)", "it is pageable"),
    ("with p.capture(s), p.capture(s): pass", "in another block"),
    ("with p.capture(s), p.thread(): pass", "in another block"),
    ("with p.capture(s) as g: p.launch_graph(g, s)", "after its `with` block"),
    ("e = p.record(s)\nwith p.capture(s): p.wait_event(s, e)", "not recorded in this capture"),
    ("with p.capture(s): p.memset(a, s); e = p.record(s)\np.sync(e)", "that graph alone"),
    ("with p.capture(s) as g: p.memset(a, s)\np.free(a)\np.launch_graph(g, s)", "already freed"),
    ("p.launch_graph(s, s)", "expected a graph"),
    (
        "with p.capture(s): p.wait_event(t := p.stream('blocking'), p.record(s)); p.memset(a, t)",
        "before this step's stream is joined",
    ),
    ("p.running_kernel(s, write=host)", "write `with p.running_kernel():`"),
    ("with p.running_kernel(s): pass", "needs write= or read="),
    ("with p.running_kernel(s, write=host): p.sync(s)", "could wait for the running kernel"),
    ("p.ipc_read(host)", "ipc_read needs"),
    ("p.ipc_read(a, p.record(s))", "ipc=True"),
    ("p.ipc_read(a)  # here\np.free(a)", "cannot be freed"),
    ("with p.thread(), p.thread(): pass", "cannot be nested"),
    ("with p.lock(): pass", "inside `with p.thread():`"),
    ("with p.thread(), p.lock('a'), p.lock('b'): pass", "locks cannot be nested"),
    ("with p.thread(), p.lock('a b'): pass", "like a variable"),
    ("with p.thread(): p.send(a)", "belongs on the main thread"),
    ("with p.thread(): p.memset(a)", "nonblocking stream of its own"),
    ("with p.thread(): p.memset(a, s)\nwith p.thread(): p.sync(s)", "stream of its own"),
    ("p.matmul(d, a, s)", "p.set_bias() first"),
    ("p.set_bias(d, a)", "pinned memory"),
    ("p.set_bias(d, host)\np.set_bias(d, host[:4])", "needs 64 bytes"),
    ("p.set_bias(d, host)\np.matmul(d, a[:32], s)", "1 to 1024 times"),
    ("p.set_bias(d, host)\np.matmul(d, a, s, p.handle(1))", "different GPUs"),
    ("p.set_bias(d, host)\np.host_write(host)", "keeps its old contents"),
    ("p.load_module(cache='lru')", "unknown cache"),
    ("p.load_module(name=True)", "kernel name"),
    ("p.load_module(body=1.0)", "kernel body"),
    ("p.unload_module(m := p.load_module())\np.launch(m, s, a)", "already"),
    ("for _ in range(501): p.wait(p.put(a))", "at most 500 puts and gets"),
    ("p.alloc('device', 4, name='')", "a name is a line of 1 to 60 characters"),
    ("p.alloc('device', 4, name='a\\nb')", "a name is a line of 1 to 60 characters"),
    ("p.memst(a)", "there is no step p.memst. Did you mean p.memset?"),
    ("p.MPI_Isend(a)", "Did you mean p.isend?"),
    ("p.hipMemsetAsync(a)", "Did you mean p.memset?"),
    ("p.synchronize(a)", "Did you mean p.sync?"),
    ("p.zzz(a)", "The steps are allgather, alloc, "),
    ("while True: p.host_read(host)", "at most 5,000 steps"),
    ("while True: p.alloc('device', 4)", "at most 5,000 buffers"),
    ("p.control('twin')", "takes a case function"),
    ("p.control(mistake)", "itself"),
    ("p.memsett(a)", "AttributeError"),
    ("p.memset()", "TypeError"),
    ("raise SystemExit(0)", "SystemExit"),
]
CASE = "\ndef f(p, size=64): p.alloc('device', size)"
IN_A_FILE = [
    ("def f(p:", "not valid Python"),
    ("import no_such_module", "ModuleNotFoundError"),
    ("raise SystemExit(0)", "SystemExit"),
    ("@case  # here" + CASE, "call the decorator"),
    ("@case(size=64)  # here" + CASE, "write size=[64]"),
    ("@case(size='64')  # here" + CASE, "takes a list"),
    ("@case(size={4, 8})  # here" + CASE, "is a set"),
    ("@case(size=frozenset([4, 8]))  # here" + CASE, "is a set"),
    ("@case(size=[])  # here" + CASE, "no values"),
    ("@case(sise=[4])  # here" + CASE, "do not fit f(p, size=64)"),
    ("@case(size=[4, '4'])  # here" + CASE, "cannot serve as an id"),
    ("@case(size=[object()])  # here" + CASE, "cannot serve as an id"),
    ("@case(size=range(30_000))  # here" + CASE, "the limit is 20,000"),
    ("@case(size=range(10**12))  # here" + CASE, "the limit is 20,000"),
    ("@case(size=__import__('itertools').count(1))  # here" + CASE, "the limit is 20,000"),
    ("@case()" + CASE + "\n@case()" + CASE, "defined twice"),
    ("@case()" + CASE + CASE, "defined twice"),
    # Calling these runs none of their steps, which would make an empty program that passes.
    ("@case()  # here\ndef f(p): yield", "plain function"),
    ("@case()  # here\nasync def f(p): pass", "plain function"),
]


def refusal(path, text):
    path.write_text(text)
    with pytest.raises(CaseError) as caught:
        [variant.listing for variant in from_files([path])]
    return str(caught.value)


def check(path, text, words):
    lines = text.splitlines()
    line = next((n for n, each in enumerate(lines, 1) if "# here" in each), len(lines))
    message = refusal(path, text)
    assert message.startswith(f"{path}:{line}: ") and words in message, message


@pytest.mark.parametrize(("body", "words"), IN_A_CASE)
def test_a_mistake_in_a_case(tmp_path, body, words):
    text = HEAD + "".join(f"    {line}\n" for line in body.splitlines())
    check(tmp_path / "mine.py", text, words)


@pytest.mark.parametrize(("text", "words"), IN_A_FILE)
def test_a_mistake_in_a_file(tmp_path, text, words):
    check(tmp_path / "mine.py", f"from coherence import case\n{text}\n", words)


def test_the_variant_is_named(tmp_path):
    text = "from coherence import case\n@case(size=[4, 0])" + CASE
    assert refusal(tmp_path / "mine.py", text).endswith("(in f[size=0])")


def test_files_that_cannot_be_used(tmp_path):
    assert "has no case" in refusal(tmp_path / "empty.py", "")
    assert "not valid Python" in refusal(tmp_path / "binary.py", "\0")
    for path in (tmp_path / "absent.py", tmp_path):
        with pytest.raises(CaseError, match="cannot read the case file"):
            from_files([path])


def test_two_files_with_one_id(tmp_path):
    paths = [tmp_path / "a.py", tmp_path / "b.py"]
    for path in paths:
        path.write_text("from coherence import case\n@case()" + CASE)
    with pytest.raises(CaseError, match="2 tests are called f"):
        from_files(paths)
