"""The recorder includes no vendor's header, so these tests hold it against them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from tools import missing, need

from coherence.audit.recorder.build import CPP
from coherence.audit.recorder.table import ROWS, driver
from coherence.audit.recorder.table.rows import ANY
from coherence.audit.recorder.wrappers import source

BY_SYMBOL = {name.symbol: row for row in ROWS for name in row.names}
# What neither moves data nor orders work. Any other export must be in the table.
HARMLESS = re.compile(
    r"""
    hiprtc | amd_dbgapi | _Z2\dhip(Create|Destroy)SurfaceObject
  | __hip(GetPCH|(Pop|Push)CallConfiguration|Register(Var|ManagedVar|Surface|Texture)|Unregister)
  | hip(
        Get(?!ProcAddress) | Tex | Ctx(Get|Set(Cache|SharedMem)Config|(En|Dis)ablePeerAccess)
      | Device(Get|Set|CanAccessPeer|ComputeCapability|(En|Dis)ablePeerAccess|GraphMemTrim|TotalMem)
      | DevicePrimaryCtx(GetState|Release|Retain|SetFlags) | ChooseDevice | Set(DeviceFlags|Valid)
      | (Ext|Drv|GL|Driver|Runtime|Host|Func|Pointer|DrvPointer|Stream|ExtStream|Module)Get
      | (Array|Array3D|MipmappedArray)(Create|Get) | Malloc(3D|Mipmapped)?Array
      | (Bind|Unbind)Texture | (Create|Destroy)(ChannelDesc|SurfaceObject|TextureObject)
      | (Import|Destroy)External | ExternalMemoryGet | (Func|Pointer)Set | (Module)?Occupancy
      | Mem(Address|Advise|Create|Export|Get|Import|Pool|PtrGet|RangeGet|Release|Retain)
      | (Drv)?Graph\w*Get[A-Z] | Graph(AddEmptyNode|Clone|Create|DebugDotPrint|Upload)
      | Graph(NodeFindInClone|KernelNode(Copy|Set)Attribute|Re(lease|tain)UserObject) | UserObject
      | Graphics(GLRegister|Unregister) | Ipc(CloseMemHandle|GetEventHandle)
      | (Enable|Init|Register|Remove)(Activity|Api|Tracer)Callback | Profiler | ApiName
      | Init$ | ModuleLoad$ | KernelNameRef | PeekAtLastError | ConfigureCall | SetupArgument
      | StreamIsCapturing | ThreadExchangeStreamCaptureMode
    )
    """,
    re.VERBOSE,
)
# How x86-64 passes each of the table's types, in LLVM's words.
PASSED = {
    **dict.fromkeys(("Word", "size_t", "int64_t", "Stream", "Event", "Handle"), "i64"),
    "int": "i32",
    "unsigned": "i32",
    "uint16_t": "i16",
    "uint8_t": "i8",
    "Dim3": "i64 i32",
    **dict.fromkeys(("Extent", "PitchedPointer"), "byval"),
}
POINTED_TO = {"int*": "i32*", "int64_t*": "i64*", "size_t*": "i64*"}
# The table has the longest of their forms.
VARYING = ("cudaGraphInstantiate", "cudaGraphExecUpdate")
HEADERS = {
    "cuda": "#include <cuda_runtime_api.h>\n#include <cuda.h>\n",
    "per-thread": "#define CUDA_API_PER_THREAD_DEFAULT_STREAM\n#include <cuda.h>\n",
    # With this, the driver's header also declares the earlier versions of its functions.
    "driver": "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda.h>\n",
}
# The driver's functions that neither move data nor order work. The recorder asks for the current
# context at each call, so it need not follow the calls that change it.
HARMLESS_IN_DRIVER = re.compile(
    r"""
    cu( \w*Get[A-Z] | Init$ | Checkpoint | Coredump | Logs | Link | Tex | Surf | TensorMap | Param
      | Ctx(Attach|Detach|Create|Set|Push|Pop|FromGreen|ResetPersisting|(En|Dis)ablePeerAccess)
      | Dev(?!icePrimaryCtxRe(set|lease)) | GreenCtx(Create|Destroy) | Occupancy | UserObject
      | Func | Kernel | (Library|Module)(Load|Enumerate) | Multicast | PointerSet
      | (Array|Array3D|MipmappedArray)Create | (Import|Destroy)External | FlushGPUDirectRDMAWrites
      | Mem(Address|Advise|Create|Export|Import|Pool(?!ImportPointer)|Release|Retain|Set[A-Z])
      | Graph(AddEmptyNode|Clone|Create|DebugDotPrint|Upload|ConditionalHandleCreate)
      | Graph(NodeFindInClone|KernelNode(Copy|Set)Attribute|Re(lease|tain)UserObject)
      | Graphics(ResourceSet|Unregister) | IpcCloseMemHandle | ThreadExchangeStreamCaptureMode
      | Stream(CopyAttributes|SetAttribute|IsCapturing)
    )
    """,
    re.VERBOSE,
)


def rocm(path):
    root = os.environ.get("COHERENCE_TEST_ROCM") or missing('ROCm: eval "$(bash .ci/rocm)"')
    return Path(root, path)


def clang(*words, text):
    ran = subprocess.run(
        [need("clang-15"), *words, "-"], input=text, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr[:4000]
    return ran.stdout


@pytest.fixture
def header(request):
    """The line that includes it, and the flags that find it."""
    name = request.param
    if name.startswith("hip"):
        folder = rocm("headers/include" if name == "hip-7" else "hipcc/usr/include")
        return "#include <hip/hip_runtime_api.h>\n", ["-D__HIP_PLATFORM_AMD__", f"-isystem{folder}"]
    if name in HEADERS:
        nvcc = shutil.which("nvcc") or pytest.skip("needs nvcc")
        said = subprocess.run([nvcc, "--dryrun", "-c", "any.cu"], capture_output=True, text=True)
        folder = re.findall(r'"-I([^"]+)"', said.stderr)[0]
        return HEADERS[name], [f"-isystem{folder}"]
    said = subprocess.check_output([request.getfixturevalue(name).cc, "-show"], text=True)
    return "#include <mpi.h>\n", re.findall(r"-I\S+", said.replace('"', ""))


@pytest.mark.parametrize("version", ["hipcc", "runtime"], ids=["5.2", "6.3"])
def test_each_call_that_moves_data_or_orders_work_is_in_the_table(version):
    words = need("nm"), "--dynamic", "--defined-only", rocm(version) / "lib/libamdhip64.so"
    exported = re.findall(r" T (\w+)", subprocess.check_output(words, text=True))
    assert len(exported) > 300
    assert [it for it in exported if it not in BY_SYMBOL and not HARMLESS.match(it)] == []


@pytest.mark.parametrize(
    "name", ["hipMemcpyNew", "hipMemsetD64", "hipStreamWaitNew", "hipLaunchNew", "hipGraphAddNew"]
)
def test_a_new_name_does_not_pass_as_harmless(name):
    assert not HARMLESS.match(name)


def drivers_functions(header):
    include, flags = header
    return set(re.findall(r"CUresult\s+(cu\w+)\s*\(", clang("-xc", "-E", *flags, text=include)))


@pytest.mark.parametrize("header", ["cuda", "per-thread"], indirect=True)
def test_each_such_call_of_the_driver_is_in_the_table(header):
    functions = drivers_functions(header)
    assert len(functions) > 400
    assert [it for it in functions - set(BY_SYMBOL) if not HARMLESS_IN_DRIVER.match(it)] == []
    # Without a row, a call of such a name would be a gap.
    suspects = (it for it in functions - set(BY_SYMBOL) if "Get" not in it)
    assert [it for it in suspects if re.search(driver.WORK, it)] == []


def test_no_symbol_is_in_two_rows():
    assert len(BY_SYMBOL) == sum(len(row.names) for row in ROWS)


def declared(header):
    """The parameters of each of the table's functions that the header has, as clang passes them."""
    include, flags = header
    text = clang("-xc", "-E", "-P", *flags, text=include)
    names = sorted(set(re.findall(r"(\w+)\s*\(", text)).intersection(BY_SYMBOL))
    options = "-xc", "-w", "-S", "-emit-llvm", "-Xclang", "-no-opaque-pointers", "-o", "-"
    code = clang(*options, *flags, text=f"{include}void* all[] = {{{', '.join(names)}}};")
    for name, listed in re.findall(r"(?m)^declare .*?@(\w+)\((.*)\)", code):
        listed = re.sub(r"\w+ \([^()]*\)\*", "code*", listed)
        each = (it for it in listed.split(", ") if it)
        yield name, ["byval" if "byval" in it else it.split()[0] for it in each]


def agrees(ours, theirs):
    if ours == "Handle":
        return theirs == "i32" or theirs.endswith("*")
    if ours in POINTED_TO:
        return theirs == POINTED_TO[ours]
    if ours.endswith("*"):
        return theirs.endswith("*")
    return PASSED.get(ours, ours) == ("i64" if theirs.endswith("*") else theirs)


@pytest.mark.parametrize("header", ["hip-5", "hip-7", *HEADERS, "mpich", "open_mpi"], indirect=True)
def test_the_parameters_agree_with_the_header(header):
    functions, wrong = dict(declared(header)), {}
    assert len(functions) > 100
    for name, theirs in functions.items():
        row = BY_SYMBOL[name]
        ours = " ".join(PASSED[it] if it == "Dim3" else it for it, _ in row.typed).split()
        if row.parameters == ANY:
            right = not {"float", "double"}.intersection(theirs) and len(theirs) <= len(ours)
        else:
            right = len(ours) == len(theirs) and all(map(agrees, ours, theirs))
        if not right and name not in VARYING:
            wrong[name] = ours, theirs
    assert wrong == {}


def constant(file, name):
    return re.search(rf"\b{name} = (\w+)", (CPP / file).read_text())[1]


def same_layout(ours, theirs, fields, whole=True):
    """`fields` is such as "start=ptr pitch": ours, then theirs if it differs."""
    if whole:
        yield f"sizeof(recorder::{ours}) == sizeof({theirs})"
    for field in fields.split():
        our, _, their = field.partition("=")
        yield f"offsetof(recorder::{ours}, {our}) == offsetof({theirs}, {their or our})"


def drivers_claims():
    def sides(fields):
        pairs = [it.split("=") for it in fields.split()]
        return " ".join(f"{it}.{a}={it}{b}" for it in ("src", "dst") for a, b in pairs)

    common = "type=MemoryType host=Host device=Device array=Array pitch=Pitch"
    fields = sides(f"x=XInBytes y=Y {common}") + " width=WidthInBytes height=Height"
    yield from same_layout("DriverCopy2D", "CUDA_MEMCPY2D", fields)
    fields = sides(f"at.x=XInBytes at.y=Y at.z=Z height=Height {common}")
    fields += " extent.x=WidthInBytes extent.y=Height extent.z=Depth"
    yield from same_layout("DriverCopy3D", "CUDA_MEMCPY3D", fields)
    yield from same_layout("ModuleLaunchConfig", "CUlaunchConfig", "stream=hStream", False)
    values = {
        "ON_HOST": "MEMORYTYPE_HOST",
        "IN_ARRAY": "MEMORYTYPE_ARRAY",
        "UNIFIED": "MEMORYTYPE_UNIFIED",
        "LEGACY_STREAM": "STREAM_LEGACY",
        "PER_THREAD_STREAM": "STREAM_PER_THREAD",
    }
    yield from (f"SAME(recorder::{ours}, CU_{theirs})" for ours, theirs in values.items())


def claims(api):
    yield from same_layout("Dim3", "dim3", "x y z")
    yield from same_layout("Extent", f"{api}Extent", "x=width y=height z=depth")
    yield from same_layout("Extent", f"{api}Pos", "x y z")
    fields = "start=ptr pitch width=xsize height=ysize"
    yield from same_layout("PitchedPointer", f"{api}PitchedPtr", fields)
    sides = (f"{it}.array={it}Array {it}.at={it}Pos {it}.memory={it}Ptr" for it in ("src", "dst"))
    yield from same_layout(
        "Copy3D", f"{api}Memcpy3DParms", " ".join(sides) + " extent direction=kind"
    )
    yield from same_layout("LaunchConfig", f"{api}LaunchConfig_t", "stream", whole=False)
    theirs = "hipPointerAttribute_t" if api == "hip" else "cudaPointerAttributes"
    yield from same_layout("PointerAttributes", theirs, "type device on_host=hostPointer", False)
    yield f"sizeof(recorder::PointerAttributes) >= sizeof({theirs})"
    values = {
        "recorder::HOST_TO_HOST": "MemcpyHostToHost",
        "recorder::HOST_TO_DEVICE": "MemcpyHostToDevice",
        "recorder::DEVICE_TO_HOST": "MemcpyDeviceToHost",
        "recorder::DEVICE_TO_DEVICE": "MemcpyDeviceToDevice",
        "recorder::BY_ADDRESS": "MemcpyDefault",
        "recorder::LEGACY_STREAM": "StreamLegacy",
        "recorder::PER_THREAD_STREAM": "StreamPerThread",
    }
    yield from (f"SAME({ours}, {api}{theirs})" for ours, theirs in values.items())
    local = [
        ("ordering.h", "NON_BLOCKING", f"{api}StreamNonBlocking"),
        ("ordering.h", "INVALIDATED", f"{api}ErrorStreamCaptureInvalidated"),
        ("ordering.h", "UNJOINED", f"{api}ErrorStreamCaptureUnjoined"),
        ("gpu.h", "MANAGED", f"{api}MemoryTypeManaged"),
        ("kernels.h", "PAST_THE_LAST", f"{api}ErrorInvalidValue"),
    ]
    if api == "hip":
        yield from same_layout("ModuleLaunchConfig", "HIP_LAUNCH_CONFIG", "stream=hStream", False)
        local += [
            ("allocations.h", "NON_COHERENT", "hipHostMallocNonCoherent"),
            ("allocations.h", "FINE_GRAINED", "hipDeviceMallocFinegrained"),
            ("allocations.h", "UNCACHED", "hipDeviceMallocUncached"),
            ("ordering.h", "NO_FENCE", "hipEventDisableSystemFence"),
            ("ordering.h", "TO_DEVICE", "hipEventReleaseToDevice"),
            ("ordering.h", "TO_SYSTEM", "hipEventReleaseToSystem"),
            ("launches.h", "BUFFER", "HIP_LAUNCH_PARAM_BUFFER_POINTER"),
            ("launches.h", "SIZE", "HIP_LAUNCH_PARAM_BUFFER_SIZE"),
        ]
    else:
        yield from drivers_claims()
        local += [
            ("driver.h", "MEMORY_TYPE", "CU_POINTER_ATTRIBUTE_MEMORY_TYPE"),
            ("driver.h", "IS_MANAGED", "CU_POINTER_ATTRIBUTE_IS_MANAGED"),
            ("ordering.h", "NON_BLOCKING", "CU_STREAM_NON_BLOCKING"),
            ("ordering.h", "INVALIDATED", "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"),
            ("ordering.h", "UNJOINED", "CUDA_ERROR_STREAM_CAPTURE_UNJOINED"),
            ("ordering.h", "NOT_READY", "CUDA_ERROR_NOT_READY"),
            ("kernels.h", "PAST_THE_LAST", "CUDA_ERROR_INVALID_VALUE"),
            ("launches.h", "BUFFER", "CU_LAUNCH_PARAM_BUFFER_POINTER"),
            ("launches.h", "SIZE", "CU_LAUNCH_PARAM_BUFFER_SIZE"),
        ]
    yield from (f"SAME({constant(file, name)}, {theirs})" for file, name, theirs in local)


def asserted(every):
    """Some constants are pointers, which only folding can compare."""
    same = "#define SAME(a, b) (__builtin_constant_p((long)(b)) ? (long)(a) == (long)(b) : 0)\n"
    return same + "".join(f'_Static_assert({claim}, "");\n' for claim in every)


@pytest.mark.parametrize(
    ("header", "api"), [("hip-7", "hip"), ("cuda", "cuda")], indirect=["header"]
)
def test_clang_builds_it_beside_the_header_and_they_agree(header, api):
    include, flags = header
    options = "-xc++", "-std=c++17", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", f"-I{CPP}"
    clang(*options, *flags, text=include + source() + asserted(claims(api)))


@pytest.mark.parametrize(
    ("header", "is_open"), [("mpich", False), ("open_mpi", True)], indirect=["header"]
)
def test_the_constants_agree_with_mpi(header, is_open):
    include, flags = header
    text = (CPP / "mpi_abi.h").read_text()
    names = {
        "in_place": "IN_PLACE",
        "no_process": "PROC_NULL",
        "cartesian": "CART",
        "graph": "GRAPH",
    }
    every = [f"SAME({constant('mpi_abi.h', 'DISTRIBUTED_GRAPH')}, MPI_DIST_GRAPH)"]
    for ours, theirs in names.items():
        choice = re.search(rf"\b{ours} = open_mpi (\? \S+ : [-\d]+)", text)[1]
        every.append(f"SAME({int(is_open)} {choice}, MPI_{theirs})")
    handles = {"world": "COMM_WORLD", "self": "COMM_SELF", "null_comm": "COMM_NULL"}
    for ours, theirs in (handles | {"null_type": "DATATYPE_NULL", "no_op": "NO_OP"}).items():
        symbol, number = re.search(rf'\b{ours} = constant\("(\w+)", (\w+)\)', text).groups()
        every.append(f"SAME(1, MPI_{theirs} == {f'(void*)&{symbol}' if is_open else number})")
    every += [f"sizeof(MPI_{it}) == {8 if is_open else 4}" for it in ("Request", "Datatype", "Win")]
    clang("-xc", "-fsyntax-only", *flags, text=include + asserted(every))
