"""What a back end says of itself, and what it shares with another process."""

import re

import pytest
from launch import ROOT, python

PEER = """
import sys
from coherence.gpu import load

backend, memory, event = sys.argv[1], *map(bytes.fromhex, sys.argv[2:])
runtime = load(backend)
runtime.choose(0)
null = runtime.queue("null")
address = runtime.call("IpcOpenMemHandle", memory)
runtime.call("StreamWaitEvent", null.handle, runtime.call("IpcOpenEventHandle", event), 0)
runtime.check("memset", runtime.memset(address + 4, 9, 4, null, waits=False)())
runtime.call("DeviceSynchronize")
runtime.call("IpcCloseMemHandle", address)
"""


def test_the_gpu_has_a_name_an_architecture_and_an_address(runtime):
    name, arch, pci = runtime.identity()
    shapes = {"hip": r"gfx[0-9a-f]+(:\w+[-+])*", "cuda": r"sm_\d+", "sim": "simulated"}
    assert name.strip() and name.isprintable()
    assert re.fullmatch(shapes[runtime.binding.backend], arch)
    assert re.fullmatch(r"sim:.*" if runtime.binding.simulated else r"\w+:\w\w:\w\w\.\w", pci)


def test_attributes_are_answered(runtime):
    runtime.clear_error()
    for attribute in "IsLargeBar", "PageableMemoryAccess":
        answer = runtime.binding.has(attribute, 0)
        assert answer is True or (answer is False and not runtime.binding.simulated)
        assert runtime.function("GetLastError")()[0] == 0


def test_another_process_writes_through_ipc_handles(gpu):
    runtime, block, event = gpu.runtime, gpu.alloc("device", 2 << 20), gpu.event(ipc=True)
    gpu.fill(gpu.null, block, 0x01010101)
    runtime.call("EventRecord", event, gpu.null.handle)
    gpu.sync()
    memory = runtime.call("IpcGetMemHandle", block.address)
    handles = memory.hex(), runtime.call("IpcGetEventHandle", event).hex()
    peer = python("-c", PEER, runtime.binding.backend, *handles, cwd=ROOT, timeout=60)
    assert peer.returncode == 0, peer.stderr
    assert list(gpu.read(block)[:12]) == [1] * 4 + [9] * 4 + [1] * 4


def test_peer_access_can_be_turned_off_and_on_again(runtime):
    if runtime.count < 2 or not runtime.call("DeviceCanAccessPeer", 0, 1):
        pytest.skip("it needs two GPUs with peer access")
    runtime.connect(0, 1)
    assert [runtime.disconnect(0, 1), runtime.disconnect(0, 1)] == [True, False]
    assert runtime.function("GetLastError")()[0] == 0
    runtime.connect(0, 1)
