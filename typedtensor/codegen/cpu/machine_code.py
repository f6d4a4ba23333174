"""From LLVM's language to object code. It imports nothing of ours, so that it can also run as a helper process.

As a script it reads a pickled processor and some sources, and writes their object code in the same way.
"""

import pickle
import sys
from typing import Any

from llvmlite import binding


def machine_for(triple: str, name: str, features: tuple[str, ...]) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(name, ",".join(features), opt=2, codemodel="jitdefault", jit=True)


def object_code(source: str, processor: tuple[str, str, tuple[str, ...]]) -> bytes:
    machine, module = machine_for(*processor), binding.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()  # LLVM aborts the process on code that is not valid; this raises.
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    # A description has its own vectors and tiles, so these would only make more code to wait for.
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = tuning.slp_vectorization = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    code: bytes = machine.emit_object(module)
    return code


if __name__ == "__main__":
    host, sources = pickle.load(sys.stdin.buffer)
    pickle.dump([object_code(source, host) for source in sources], sys.stdout.buffer)
