"""Compile LLVM text for this processor, and load the result into the process."""

import os
import time
from collections.abc import Callable, Mapping
from functools import cache
from hashlib import sha256

from llvmlite import binding
from pytensor import config

from pytensor_bcast.compiler.llvm.code import Module, Target
from pytensor_bcast.compiler.runtime import cache as disk

#: The loader forgets to reserve memory for its table of external functions. One word of data makes
#: it reserve a page, which that table then shares.
_WRITABLE = "\n@writable = global i64 1"


@cache
def _host() -> Target:
    """Return the processor, or the one that Numba's environment variables name in its place."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    cpu = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if cpu == "generic" else None)
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return Target(binding.get_process_triple(), cpu or binding.get_host_cpu_name(), features)


def current_target() -> Target:
    return _host()._replace(is_fast=bool(config.numba__fastmath))


def _machine(target: Target) -> binding.TargetMachine:
    # The loader keeps an object's sections together, so constants can be addressed relatively.
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=1, reloc="pic", codemodel="small", jit=True
    )


def _compile(text: str, target: Target) -> bytes:
    """Return an object file. The emitters leave little to optimise but variables on the stack."""
    with (
        binding.create_context() as context,
        _machine(target) as machine,
        binding.parse_assembly(text + _WRITABLE, context) as module,
    ):
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        options = binding.create_pipeline_tuning_options(speed_level=1)
        with binding.create_pass_builder(machine, options) as builder, passes:
            passes.run(module, builder)
        return machine.emit_object(module)


class Library:
    """Native code in memory. It is freed with this object."""

    def __init__(self, module: Module) -> None:
        start = time.perf_counter()
        text, target = module.text(), module.target
        identity = binding.llvm_version_info, disk.VERSION, target, text
        key = sha256(repr(identity).encode()).hexdigest()
        code = disk.read(key)
        #: Whether the code came from the cache.
        self.is_cached = code is not None
        if code is None:
            disk.write(key, code := _compile(text, target))
        self._engine = _loaded(code, target, module.externals)
        #: The time taken to compile it, or to read it, and to load it.
        self.seconds = time.perf_counter() - start

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)


def _loaded(
    code: bytes, target: Target, externals: Mapping[str, Callable[[], int]]
) -> binding.ExecutionEngine:
    for name, find in externals.items():
        binding.add_symbol(name, find())
    empty = binding.parse_assembly("")
    engine = binding.create_mcjit_compiler(empty, _machine(target), use_lmm=True)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
