"""Compiles a variant of activation.cu with NVRTC, and keeps the result on disk."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from convtool.errors import ConvtoolError, MachineError
from convtool.files import cache_folder, write_whole
from convtool.plugins.launch import Variant

SOURCE = Path(__file__).with_name("activation.cu")
_DIGEST_BYTES = 32


def require_nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise MachineError(
            "convtool's plugins need NVRTC to run: `pip install nvidia-cuda-nvrtc`"
        ) from error
    return nvrtc


def cubin(variant: Variant, architecture: str) -> bytes:
    """The machine code for an architecture such as `sm89`."""
    nvrtc, source = require_nvrtc(), SOURCE.read_bytes()
    options = [f"-arch={architecture.replace('sm', 'sm_')}", "-std=c++17", *variant.definitions]
    key = hashlib.sha256(repr([source, options, nvrtc.nvrtcVersion()[1:]]).encode()).hexdigest()
    path = cache_folder("plugins") / f"{architecture}-{key[:32]}"
    with suppress(OSError):
        stored = path.read_bytes()
        # The driver takes no length, so it would read beyond the end of a file that was cut off.
        if hashlib.sha256(code := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return code
    code = _compile(nvrtc, source, options)
    with suppress(ConvtoolError):  # a cache that cannot be written only costs time
        write_whole(path, hashlib.sha256(code).digest() + code)
    return code


def _compile(nvrtc: Any, source: bytes, options: list[str]) -> bytes:
    program = nvrtc.nvrtcCreateProgram(source, SOURCE.name.encode(), 0, [], [])[1]
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(str.encode, options)])
        if int(status):
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise MachineError(
                f"NVRTC cannot compile the plugins with {options[0]}; a GPU newer than it needs "
                f"`pip install -U nvidia-cuda-nvrtc`:\n{log[:-1].decode(errors='replace')}"
            )
        code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, code)
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
