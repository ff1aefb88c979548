"""Prints hipblaslt.h or rccl.h, which no package has, from what hip-python made of AMD's own."""

import re
import sys
from pathlib import Path


def enum(module, name):
    members = getattr(module, name).__members__
    print(f"enum {name} {{", *(f"{key} = {it.value}," for key, it in members.items()), "};")


def functions(cython, status, names):
    for name in names:
        print('extern "C"', re.search(rf"^cdef ({status} {name}\(.*\))", cython, re.M)[1], ";")


def hipblaslt(stand_in):
    from rocm.bindings import hipblaslt

    cython = Path(hipblaslt.__file__).with_name("cyhipblaslt.pxd").read_text()
    print("#include <hip/library_types.h>\n#include <hipblas-common/hipblas-common.h>")
    for name in "Epilogue", "MatmulDescAttributes", "MatmulPreferenceAttributes":
        enum(hipblaslt, f"hipblasLt{name}_t")
    for name in "MatmulDesc", "MatrixLayout", "MatmulPreference":
        print(f"typedef struct hipblasLt{name}Opaque_t* hipblasLt{name}_t;")
    for name, fields in re.findall(r"cdef struct (_hipblasLtMatmul\w+):\n((?: {8}.+\n)+)", cython):
        print(f"struct {name} {{", fields.replace("\n", ";"), "};")
    functions(cython, "hipblasStatus_t", re.findall(r"^hipblasStatus_t (\w+)", stand_in, re.M))


def rccl(stand_in):
    from hip import rccl

    cython = Path(rccl.__file__).with_name("crccl.pxd").read_text()
    for name in "ncclResult_t", "ncclRedOp_t", "ncclDataType_t":
        enum(rccl, name)
    size = re.search(r"struct ncclUniqueId:\s+char\[(\d+)\] internal\n\n", cython)[1]
    print(f"struct ncclUniqueId {{ char internal[{size}]; }};")
    print("typedef struct ncclComm* ncclComm_t;")
    functions(cython, "ncclResult_t", re.findall(r"^[A-Z]+\((\w+)", stand_in, re.M))


library = sys.argv[1]
print("#include <hip/hip_runtime_api.h>")
{"hipblaslt": hipblaslt, "rccl": rccl}[library](
    Path(__file__).with_name(f"{library}.cpp").read_text()
)
