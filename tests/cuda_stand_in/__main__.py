"""Run Python with a CUDA build of PyTorch on a Linux machine that has no GPU.

    python -m tests.cuda_stand_in -m pytest -m slow tests/ctr/torch/test_cuda.py

PyTorch's allocator, profiler, autograd threads and operators are the real ones. Only NVIDIA's libraries are replaced:
device memory is the host's, and kernels do nothing. The CPU then computes each operator's values. So this shows a
step's memory and logic on CUDA, but not its time or its rounding, nor cuDNN, cuSPARSE, NCCL or Triton.
"""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

HERE, PACKAGES = Path(__file__).parent, Path(sysconfig.get_path("purelib"))
TORCH, HEADERS = PACKAGES / "torch", PACKAGES / "nvidia" / "cu13" / "include"


def idle_functions():
    """Each function that PyTorch may ask of NVIDIA's libraries succeeds, unless `runtime.cpp` defines it."""
    libraries = [TORCH / "lib" / f"lib{name}.so" for name in ("torch_cuda", "torch_python", "c10_cuda")]
    linked = subprocess.check_output(["nm", "-D", "--undefined-only", *libraries], text=True)
    names = {
        *re.findall(r"(\w+)@libcu(?:dart|blas)", linked),
        *re.findall(r"\bcu[A-Z]\w+", (HEADERS / "cuda.h").read_text()),
        *map(bytes.decode, re.findall(rb"\0(nvml\w+)(?=\0)", libraries[-1].read_bytes())),
    }
    return "".join(f'extern "C" [[gnu::weak]] int {name}() {{ return 0; }}\n' for name in names)


def build(folder):
    compile_ = ["c++", "-std=c++20", "-O1", "-shared", "-fPIC", "-isystem", HEADERS, "-isystem", TORCH / "include"]
    (folder / "idle.cpp").write_text(idle_functions())
    subprocess.check_call([*compile_, HERE / "runtime.cpp", folder / "idle.cpp", "-o", folder / "libcuda.so.1"])
    subprocess.check_call([*compile_, HERE / "values.cpp", TORCH / "lib/libtorch_cpu.so", "-o", folder / "values.so"])
    (folder / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    (folder / "sitecustomize.py").write_text((HERE / "start.py").read_text())


with tempfile.TemporaryDirectory() as name:
    build(Path(name))
    settings = {
        "LD_PRELOAD": f"{name}/libcuda.so.1",
        "LD_LIBRARY_PATH": name,
        "PYTHONPATH": os.pathsep.join([name, os.getcwd()]),
        "TORCH_DISABLE_NATIVE_JIT": "1",  # Or some operators are written in Triton.
    }
    sys.exit(subprocess.call([sys.executable, *sys.argv[1:]], env=os.environ | settings))
