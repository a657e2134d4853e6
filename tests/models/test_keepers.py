"""The tables of what keeps a tensor alive, against torch."""

import gc

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.weak import WeakIdKeyDictionary

from leaklint.models import keepers

HOMES = (torch, torch.nn.functional, torch.linalg)
EXTRA = {"clamp": [0], "clip": [0], "logsumexp": [0], "pow": [3]}


def function(name):
    return next(getattr(home, name) for home in HOMES if hasattr(home, name))


def leaks(compute):
    """Whether a tensor stays once what was computed from a part of it is written into it."""
    whole = torch.rand(2, 2, 2, requires_grad=True) * 1
    storage = StorageWeakRef(whole.untyped_storage())
    whole[1] = compute(whole[0])
    del whole
    gc.collect(0)
    return not storage.expired()


@pytest.mark.parametrize("name", sorted(keepers.SAVE_THEIR_INPUT | keepers.SAVE_WHEN_WHOLE))
def test_operations_that_save_their_input(name):
    assert leaks(lambda view: function(name)(view, *EXTRA.get(name, ())))


@pytest.mark.parametrize("name", sorted(keepers.SAVE_BOTH))
def test_operations_that_save_both(name):
    assert leaks(lambda view: function(name)(view, torch.rand(2, 2)))
    assert leaks(lambda view: function(name)(torch.rand(2, 2), view))


@pytest.mark.parametrize("name", ["div", "linear", "matmul", "mm", "mul"])
def test_a_factor_is_saved_only_for_the_gradient_of_the_other(name):
    assert name in keepers.PRODUCTS | keepers.QUOTIENTS
    assert leaks(lambda view: function(name)(view, torch.rand(2, 2, requires_grad=True)))
    assert not leaks(lambda view: function(name)(view, torch.rand(2, 2)))


@pytest.mark.parametrize(
    "value", [torch.Tensor.cpu, torch.Tensor.float, torch.Tensor.t, lambda key: key[:1]]
)
@pytest.mark.parametrize("is_grad_enabled", [True, False])
def test_values_that_hold_their_weak_key(value, is_grad_enabled):
    table, key = WeakIdKeyDictionary(), torch.rand(2, 2)
    with torch.set_grad_enabled(is_grad_enabled):
        table[key] = value(key)
    del key
    gc.collect(0)
    assert len(table) == 1
