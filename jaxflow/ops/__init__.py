"""Array operations shared by networks, defenses and attacks. Each is written once."""

import os

if "xla_gpu_enable_triton_gemm" not in (_FLAGS := os.environ.get("XLA_FLAGS", "")):
    # On a GPU, XLA aborts the process while it fuses some of these operations into Triton's matrix products.
    os.environ["XLA_FLAGS"] = f"{_FLAGS} --xla_gpu_enable_triton_gemm=false".strip()
