import pytest

import jaxflow
from tests.reference import expected, flow_and_gradient, relative_error, synthetic_checkpoint, unit_range

# name: (the convention of its parity file, the limit for the flow)
CASES = {
    "flownetc": ("wacv", 3e-4),
    "raft": ("trained", 1e-4),
    "raft_small": ("trained", 1e-4),
    "raft_small_torchvision": ("trained", 1e-4),
    "raft_torchvision": ("trained", 1e-4),
    "spynet": ("wacv", 3e-4),
}


@pytest.mark.parametrize("name", CASES)
def test_flow_and_gradient_match_pytorch(name):
    convention, limit = CASES[name]
    wanted = expected(name)
    network = jaxflow.load_network(name, synthetic_checkpoint(name), convention=convention)
    flow, gradient = flow_and_gradient(network, unit_range(wanted["frames"]))
    assert relative_error(flow, wanted["flow"]) < limit
    assert relative_error(gradient[:, ::4, ::4], wanted["grad"]) < 2e-2
