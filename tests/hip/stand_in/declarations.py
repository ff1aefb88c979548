"""Prints a hipblaslt.h, of which no package has AMD's own, from what hip-python made of that."""

import re
from pathlib import Path

from rocm.bindings import hipblaslt

cython = Path(hipblaslt.__file__).with_name("cyhipblaslt.pxd").read_text()
print("#include <hip/hip_runtime_api.h>\n#include <hip/library_types.h>")
print("#include <hipblas-common/hipblas-common.h>")
for name in "Epilogue", "MatmulDescAttributes", "MatmulPreferenceAttributes":
    members = getattr(hipblaslt, f"hipblasLt{name}_t").__members__.values()
    print(f"enum hipblasLt{name}_t {{", *(f"{it.name} = {it.value}," for it in members), "};")
for name in "MatmulDesc", "MatrixLayout", "MatmulPreference":
    print(f"typedef struct hipblasLt{name}Opaque_t* hipblasLt{name}_t;")
for name, fields in re.findall(r"cdef struct (_hipblasLtMatmul\w+):\n((?: {8}.+\n)+)", cython):
    print(f"struct {name} {{", fields.replace("\n", ";"), "};")
used = Path(__file__).with_name("hipblaslt.cpp").read_text()
for name in re.findall(r"^hipblasStatus_t (\w+)", used, re.M):
    print('extern "C"', re.search(rf"^cdef (hipblasStatus_t {name}\(.*\))", cython, re.M)[1], ";")
