"""The model of einops, against the real library."""

import einops
import pytest
import torch

from leaklint.models.training.einops import MODEL

ARGUMENTS = {
    "einsum": ["a b -> a"],
    "rearrange": ["a b -> b a"],
    "reduce": ["a b -> a", "mean"],
    "repeat": ["a b -> a b 2"],
}


@pytest.mark.parametrize("name", sorted(MODEL.graph_passers))
@pytest.mark.parametrize("has_graph", [True, False])
def test_the_result_has_the_graph_of_the_argument(name, has_graph):
    name = name.removeprefix("einops.")
    result = getattr(einops, name)(torch.ones(2, 2, requires_grad=has_graph), *ARGUMENTS[name])
    assert result.requires_grad is has_graph
