import pytest

import jaxflow
from tests.reference import (
    CASES,
    GRADIENT_LIMIT,
    expected,
    flow_and_gradient,
    relative_error,
    synthetic_checkpoint,
    unit_range,
)

pytestmark = pytest.mark.optimised


@pytest.mark.parametrize("name", CASES)
def test_flow_and_gradient_match_pytorch(name):
    convention, limit = CASES[name]
    wanted = expected(name)
    network = jaxflow.load_network(name, synthetic_checkpoint(name), convention=convention)
    flow, gradient = flow_and_gradient(network, unit_range(wanted["frames"]))
    assert relative_error(flow, wanted["flow"]) < limit
    assert relative_error(gradient[:, ::4, ::4], wanted["grad"]) < GRADIENT_LIMIT


@pytest.mark.parametrize("name", ["back2future", "flownet2"])
def test_ranjan_convention_matches_his_code(name):
    wanted = expected(name)
    network = jaxflow.load_network(name, synthetic_checkpoint(name), convention="ranjan")
    assert relative_error(network(unit_range(wanted["frames"]))[::4, ::4], wanted["flowattack_flow"]) < 3e-4


def test_full_gradient_of_dicl_matches_pytorch():
    wanted = expected("dicl")
    network = jaxflow.load_network("dicl", synthetic_checkpoint("dicl"), full_gradient=True)
    _, gradient = flow_and_gradient(network, unit_range(wanted["frames"]))
    assert relative_error(gradient[:, ::4, ::4], wanted["grad_full"]) < 5e-2
