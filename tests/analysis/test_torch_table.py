"""The table of what torch does, held against torch."""

import inspect
import pkgutil
import warnings

import pytest
import torch
from torch import nn

from leaklint.models import torch as table


def outputs(name, x=None):
    """What the operation returns for a tensor that requires grad, under the first arguments that fit."""
    x = torch.rand(2, 2, requires_grad=True) if x is None else x
    index, mask = torch.zeros(2, 2, dtype=torch.long), torch.eye(2, dtype=torch.bool)
    row = index[0]
    attempts = [
        (x,), (x, x), (x, 1), (x, 0, 1), (x, x, x), (x, x, 0.5), ([x, x],), (x, (2, 2)), (x, mask),
        (x, mask, 0.0), (x, 0, index), (x, 0, row), (x, 0, index, x), (x, 0, row, x),
        (x, 0, row, 0.0), (x, 0, 0, 1), (x, 0, 1, 1), (x, 0, (1, 2)), (x, (2, 2), 0.0), (x[0], x[0]),
        (x, x[0]), (x[None], x[None]), (x[None], x[None], x[None]), ("ij->i", x), (mask, x, x), (row,),
    ]  # fmt: skip
    special = {"to": [(x, torch.double)], "type": [(x, torch.double)]}
    owners = (torch.Tensor, torch, nn.functional)
    for function in filter(callable, (getattr(owner, name, None) for owner in owners)):
        for arguments in special.get(name, attempts):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    return function(*arguments)
            except Exception:
                continue
    pytest.fail(f"no arguments fit {name}")


@pytest.mark.parametrize("name", sorted(table.DIFFERENTIABLE - {"cuda", "pin_memory"}))
def test_differentiable(name):
    assert outputs(name).requires_grad


@pytest.mark.parametrize("name", sorted(table.GRAPH_FREE))
def test_graph_free(name):
    assert not outputs(name).requires_grad


def test_operations_with_several_results():
    for name in table.SPLITTERS:
        assert all(part.requires_grad for part in outputs(name))
    for name in table.WITH_INDICES | table.REDUCTIONS_WITH_INDICES:
        values, indices = getattr(torch.rand(2, 2, requires_grad=True), name)(1)
        assert (values.requires_grad, indices.requires_grad) == (True, False)


def test_plain_results():
    x = torch.ones(1)
    assert not any(torch.is_tensor(getattr(x, name)()) for name in table.PLAIN_METHODS)
    assert not any(torch.is_tensor(getattr(x, name)) for name in table.PLAIN_ATTRIBUTES)


def test_which_layers_have_parameters():
    for name, layer in vars(nn).items():
        if not (inspect.isclass(layer) and issubclass(layer, nn.Module)):
            continue
        assert table.is_layer(table.canonical(f"{layer.__module__}.{name}")) or "Parallel" in name
        if table.has_parameters(name):
            continue
        for arguments in ((), (1,), (1, 1), (1, (1, 1))):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    built = layer(*arguments)
            except (TypeError, ValueError):
                continue
            assert not list(built.parameters()), name
            break


@pytest.mark.parametrize(("name", "mode"), table.GRAD_SWITCHES.items())
def test_grad_switches(name, mode):
    arguments = (True,) if name == "torch.set_grad_enabled" else ()
    with torch.set_grad_enabled(not mode), pkgutil.resolve_name(name)(*arguments):
        assert torch.is_grad_enabled() is mode


def test_every_dotted_name_exists():
    tables = [value for key, value in vars(table).items() if key.isupper() and key[0] != "_"]
    names = [
        n for t in tables for n in ([t] if isinstance(t, str) else t) if n.startswith("torch.")
    ]
    assert len(names) > 60
    assert all(pkgutil.resolve_name(name) is not None for name in names)


def test_every_method_exists():
    in_place = table.SCALERS | table.GRAPHLESS_IN_PLACE | table.BOUNDED_IN_PLACE | table.STEPPERS
    for name in in_place | table.INDEXED_IN_PLACE | table.TELLTALE_METHODS | table.LIKE_OTHER:
        assert hasattr(torch.Tensor, name), name
    methods = table.CHAINING_METHODS | table.TELLTALE_MODULE_METHODS | table.MODULE_METHODS
    for name in methods | table.STATE_REGISTRARS:
        assert hasattr(nn.Module, name), name


@pytest.mark.parametrize("name", sorted(table.NEVER_SHARE - table.PLAIN_METHODS - {"backward"}))
def test_results_that_never_share_storage(name):
    x = torch.rand(2, 2)
    result = outputs(name, x)
    first = result if torch.is_tensor(result) else result[0]
    assert first.untyped_storage().data_ptr() != x.untyped_storage().data_ptr()
