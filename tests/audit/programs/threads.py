"""Two calls on two Python threads, with a lock or only the GIL between them:  threads.py CASE"""

import contextlib
import ctypes
import sys
import threading
import time

hip = ctypes.CDLL("libamdhip64.so")
buffer = ctypes.c_void_p()
hip.hipMalloc(ctypes.byref(buffer), ctypes.c_size_t(64))
lock = threading.Lock() if sys.argv[1] == "lock" else contextlib.nullcontext()
done = [0]


def mark(size):
    while done[-1] != size - 1:
        time.sleep(0.001)
    with lock:
        hip.hipMemsetAsync(buffer, 0, ctypes.c_size_t(size), None)
    done.append(size)


other = threading.Thread(target=mark, args=(2,))
other.start()
mark(1)
other.join()
