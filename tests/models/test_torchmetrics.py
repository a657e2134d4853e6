"""The table of metrics with list states, against the real library."""

import inspect
from importlib import import_module

import pytest
import torch
import torchmetrics

from leaklint.models.training import torchmetrics as table

pytestmark = pytest.mark.filterwarnings("ignore:Metric .* will save all")

FAMILIES = "aggregation classification clustering image nominal regression retrieval wrappers"
#: These are exported only where the packages that they need are installed.
OPTIONAL = "detection.ciou detection.diou detection.giou detection.iou detection.mean_ap"
OPTIONAL += " image.inception image.kid image.mifid text.bert text.infolm"
ARGUMENTS = {"task": "binary", "num_classes": 3, "num_labels": 3} | dict.fromkeys(
    ("min_precision", "min_recall", "min_sensitivity", "min_specificity"), 0.5
)


def exported(modules):
    found = (vars(import_module(f"torchmetrics.{name}")) for name in modules.split())
    return {name: kind for names in found for name, kind in names.items() if inspect.isclass(kind)}


CLASSES = exported(FAMILIES) | {"MetricCollection": torchmetrics.MetricCollection}
NEED_MORE = {n: kind for n, kind in exported(OPTIONAL).items() if n in table.LIST_STATES}


def built(name, **options):
    kind = CLASSES[name]
    signature = inspect.signature(kind.__new__ if "__new__" in vars(kind) else kind.__init__)
    needed = (key for key, found in signature.parameters.items() if found.default is found.empty)
    return kind(**{key: ARGUMENTS[key] for key in needed if key in ARGUMENTS}, **options)


def has_a_list(metric):
    return any(isinstance(state, list) for state in metric.metric_state.values())


@pytest.mark.parametrize("name", sorted(table.LIST_STATES))
def test_list_states(name):
    if name in NEED_MORE:  # building one takes another package, or a download
        own = (kind for kind in NEED_MORE[name].__mro__ if "__init__" in vars(kind))
        source = "".join(inspect.getsource(k.__init__) for k in own if "torchmetrics" in str(k))
        assert any("add_state(" in line and "[]" in line for line in source.splitlines())
    else:
        assert has_a_list(built(name))


@pytest.mark.parametrize("name", sorted(table.CURVES))
def test_thresholds_fix_the_size(name):
    assert not has_a_list(built(name, **{table.BINNING: 5}))


def test_groups_exist():
    assert CLASSES.keys() >= table.GROUPS


def test_calling_adds_and_reset_passes_over_a_child():
    outer = torchmetrics.SumMetric()
    outer.inner = built("BinaryAUROC")
    for _ in range(3):
        outer.inner(torch.rand(2), torch.tensor([0, 1]))
        outer.reset()
    assert len(outer.inner.preds) == 3
    torchmetrics.MetricCollection([outer.inner]).reset()
    assert outer.inner.preds == []
