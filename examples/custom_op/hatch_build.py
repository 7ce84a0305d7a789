"""Builds the kernel into the wheel, so that its users need no compiler."""

import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

import ms_ops


class BuildKernel(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        library = Path(self.scratch.name, "libsoft_shrink.so")
        ms_ops.build_kernel(Path(self.root, "soft_shrink", "kernels.cc"), library)
        build_data["force_include"][str(library)] = f"soft_shrink/{library.name}"
        # The library links to neither Python nor MindSpore.
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
        build_data["pure_python"] = False
