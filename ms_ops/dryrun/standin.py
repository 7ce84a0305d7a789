"""Builds the stand-in for the installed MindSpore, and gives the environment that loads it."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import mindspore as ms

from .. import toolchain
from ..compat import context

LOG_VARIABLE = context.STAND_IN_LOG
# For each chip, the name that CANN's runtime gives one of its models.
CHIPS = {"Ascend910B": "Ascend910B4", "Ascend910": "Ascend910A", "Ascend310P": "Ascend310P3"}

_HERE = Path(__file__).resolve().parent
_LIB = Path(ms.__file__).parent / "lib"
_PLUGINS = (
    "plugin/libmindspore_ascend.so*",
    "plugin/libmindspore_ops_ascend.so",
    "plugin/ascend/libmindspore_ascend_res_manager.so",
)
_ALSO_LINKED = (
    "libmindspore_ge_backend.so",
    "plugin/ascend/libd_collective.so",
    "plugin/ascend/libmindspore_graph_ir.so",
    "plugin/ascend/ms_kernels_symmetric_memory/shmem/*/lib/*.so",
)
_VENDOR_SYMBOL = re.compile(
    r"acl|Hccl|hal[A-Z]|rt[A-Z]|Msprof|_ZN?K?2[gf]e|_ZT[VI]N2ge|_ZNK?16platform_ascendc|_ZNK?4gert"
    r"|mem(cpy|set)_s|Nnop|drv[A-Z]"
)
# What the plugin of any supported MindSpore links to.
_EMPTY_LIBRARIES = """ge_runner graph msprofiler runtime platform c_sec nnopbase ascend_hal slice
error_manager acl_dvpp_mpi acl_dvpp_op aoe_executor cann_kb compress host_cpu_engine opskernel"""
_RUNTIME_ALIASES = "hccl acl_op_compiler acl_tdt_channel"
# The functions of libopapi that return a handle, that only return 0, and that opapi.cc defines.
_HANDLES = "aclCreateFloatArray aclCreateBoolArray aclCreateScalarList"
_QUIET = """aclnnInit aclnnFinalize InitHugeMemThreadLocal UnInitHugeMemThreadLocal ReleaseHugeMem
aclDestroyTensor aclDestroyScalar aclDestroyIntArray aclDestroyFloatArray aclDestroyBoolArray
aclDestroyTensorList aclDestroyScalarList aclDestroyAclOpExecutor aclSetAclOpExecutorRepeatable"""
_DEFINED = """aclCreateTensor aclCreateScalar aclCreateIntArray aclCreateTensorList
aclSetTensorAddr aclSetDynamicTensorAddr"""
# The `cann` back end calls these, and MindSpore does not.
_OWN_OPERATORS = {"aclnnUnfoldGrad", "aclnnReluGradV3"}


def _matching(patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(_LIB.glob(pattern))]


def unavailable_reason() -> str | None:
    """Why the stand-in cannot be built here, or None."""
    if not _matching(_PLUGINS):
        return "this install of MindSpore has no Ascend plugin"
    if not (toolchain.compiler() and shutil.which("nm")):
        return "the stand-in for CANN needs g++ and nm"
    return None


def _symbols(path: Path, *flags: str) -> set[str]:
    lines = subprocess.check_output(["nm", *flags, str(path)], text=True).splitlines()
    return {line.split()[-1].split("@")[0] for line in lines}


def _looked_up(pattern: bytes) -> set[str]:
    """Names that the plugins find with dlsym, which are strings and not symbols."""
    whole = re.compile(pattern + rb"(?=\0)")
    return {
        name.decode() for path in _matching(_PLUGINS) for name in whole.findall(path.read_bytes())
    }


def _stub(name: str) -> str:
    # GE's constructors must clear the smart pointer that their destructors release.
    if re.match(r"_ZN2ge8OperatorC|_ZN2ge15OperatorFactory14Create", name):
        return f"long* {name}(long* p) {{ p[1] = p[2] = 0; return p; }}\n"
    if re.match(
        r"_ZN2ge\d+(AscendString|Shape|TensorDesc|Tensor|TensorType|Promote|Graph)C[12]", name
    ):
        return f"long* {name}(long* p) {{ p[0] = p[1] = 0; return p; }}\n"
    return f"long {name}() {{ return {int('IsExistOp' in name)}; }}\n"


def _build(folder: Path) -> None:
    home = folder / "cann"

    def compile_(*arguments: object) -> None:
        flags = "-w", "-fPIC", "-D_GLIBCXX_USE_CXX11_ABI=0", f"-I{home}"
        toolchain.compile_cpp(*flags, *arguments, folder=home)

    def library(name: str, *sources: object) -> None:
        compile_("-shared", *sources, "-o", f"lib64/lib{name}.so", f"-Wl,-soname,lib{name}.so")

    for part in ("lib64", "opp", "include/acl"):
        (home / part).mkdir(parents=True)
    (home / "include/acl/acl_base.h").write_text("#include <cstdint>\n")
    (home / "opp/version.info").write_text("Version=stand-in\n")
    compile_("-c", _HERE / "runtime.cc", "-o", "runtime.o")
    in_opapi = {*_HANDLES.split(), *_QUIET.split(), *_DEFINED.split()}
    undefined = (
        name for path in _matching(_PLUGINS + _ALSO_LINKED) for name in _symbols(path, "-Du")
    )
    wanted = {*filter(_VENDOR_SYMBOL.match, undefined), "HcclSetConfig"}
    wanted |= _looked_up(rb"acl(?<!\wacl)(?:rt|op|mdl|tdt|prof)?[A-Z][A-Za-z0-9]+")
    wanted -= _symbols(home / "runtime.o", "--defined-only") | in_opapi
    (home / "stubs.c").write_text("".join(map(_stub, sorted(wanted))))
    library("ascendcl", "runtime.o", "-xc", "stubs.c")
    for name in _EMPTY_LIBRARIES.split():
        library(name, "-xc", os.devnull)
    for name in _RUNTIME_ALIASES.split():
        (home / f"lib64/lib{name}.so").symlink_to("libascendcl.so")
    # The linker may put a name straight after a piece of another.
    looked_up = _looked_up(rb"aclnn[A-Z](?:(?!aclnn)\w)+")
    operators = {name.removesuffix("GetWorkspaceSize") for name in looked_up}
    kinds = {
        "OPERATOR": sorted(operators - in_opapi | _OWN_OPERATORS),
        "HANDLE": _HANDLES.split(),
        "QUIET": _QUIET.split(),
    }
    lines = (f"{kind}({name})\n" for kind, names in kinds.items() for name in names)
    (home / "names.h").write_text("".join(lines))
    library("opapi", _HERE / "opapi.cc", "-Llib64", "-lascendcl")


def environment(log: Path, chip: str = "Ascend910B") -> dict[str, str]:
    """This process's environment, changed so that a child that sets the device Ascend runs on the
    stand-in. It is built on first use. The child must end with ``os._exit``.
    """
    sources = sorted([Path(__file__), *_HERE.glob("*.cc"), *_HERE.glob("*.h")])
    key = hashlib.sha256(
        b"".join([ms.__version__.encode(), bytes(_LIB), *map(Path.read_bytes, sources)])
    )
    # MindSpore finds CANN's other libraries only under a folder named "cann".
    home = toolchain.cached_folder(f"standin-{key.hexdigest()[:16]}", _build) / "cann"
    libraries = filter(None, [str(home / "lib64"), os.environ.get("LD_LIBRARY_PATH")])
    return {
        **os.environ,
        "ASCEND_HOME_PATH": str(home),
        "ASCEND_OPP_PATH": str(home / "opp"),
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        # With MindSpore's cache of executors, a second call would not show its operands.
        "MS_DEV_RUNTIME_CONF": "aclnn_cache_queue_length:0",
        "MS_ALLOC_CONF": "enable_vmm:false",
        LOG_VARIABLE: str(log),
        "MS_OPS_DRYRUN_CHIP": CHIPS[chip],
    }
