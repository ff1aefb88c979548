"""Two missing waits, after calls through a compiled library:   app.py LIBRARY [contended]"""

import ctypes
import faulthandler
import sys
import threading
import time

faulthandler.dump_traceback_later(20, exit=True)  # a deadlock
hip = ctypes.CDLL("libamdhip64.so")
without_gil, with_gil = ctypes.CDLL(sys.argv[1]), ctypes.PyDLL(sys.argv[1])
contended = len(sys.argv) > 2
data, copy, stream = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
for buffer in (data, copy):
    hip.hipMalloc(ctypes.byref(buffer), ctypes.c_size_t(64))
hip.hipStreamCreateWithFlags(ctypes.byref(stream), 1)


def contend():
    while not with_gil.is_locked():
        time.sleep(0.001)
    with_gil.contend()


def größe_步():
    without_gil.fill(data, contended)  # FIRST
    hip.hipMemcpyAsync(copy, data, ctypes.c_size_t(64), 3, stream)
    hip.hipDeviceSynchronize()
    without_gil.fill(data, False)  # SECOND
    hip.hipMemcpyAsync(copy, data, ctypes.c_size_t(64), 3, stream)
    hip.hipDeviceSynchronize()


if contended:
    threading.Thread(target=contend).start()
for _ in range(50):  # enough for the interpreter to specialize its code
    größe_步()
