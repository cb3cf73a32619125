import os
import subprocess
import sys

import pytest

OFF, ON = (f"--xla_gpu_enable_triton_gemm={value}" for value in ("false", "true"))


@pytest.mark.parametrize(("given", "wanted"), [("", OFF), (ON, ON), ("--xla_dump_to=", f"--xla_dump_to= {OFF}")])
def test_tritons_products_are_off_unless_the_user_chose(given, wanted):
    script = "import os, jaxflow.ops; print(os.environ['XLA_FLAGS'])"
    found = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"XLA_FLAGS": given}, text=True)
    assert found.strip() == wanted
