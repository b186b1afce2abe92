"""torch.compile(module, backend="kix")."""

import copy
import warnings

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import kix  # noqa: F401 (registers the backend)

pytestmark = pytest.mark.usefixtures("private_files")


def test_a_module_with_state_compiles_whole(gpu):
    eager = nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.ReLU())
    original, x = copy.deepcopy(eager), torch.randn(4, 6)
    before = gpu.count("launches")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "kix runs")
        result = torch.compile(original, backend="kix", options={"precision": "fp32"})(x)
    assert gpu.count("launches") > before
    assert_close(result, eager(x), atol=1e-4, rtol=1e-4)
    assert_close(original.state_dict(), eager.state_dict())
    with pytest.raises(RuntimeError, match="only the forward"):
        result.sum().backward()


def test_an_unsupported_part_runs_in_eager_and_says_so_once(gpu):
    def function(x):
        return (x * x + 1).t().lgamma().tanh() + x.shape[0]

    compiled = torch.compile(function, backend="kix")
    with pytest.warns(UserWarning, match="kix runs aten.lgamma") as caught:
        # The second size makes Dynamo's graph symbolic, and the third reuses that graph.
        for rows in (3, 4, 5):
            x, before = torch.randn(rows, 6), gpu.count("launches")
            assert_close(compiled(x), function(x))
            assert gpu.count("launches") == before + 2
    assert sum("kix runs" in str(warning.message) for warning in caught) == 1
