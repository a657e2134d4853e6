"""The model of Lightning, against a record of every hook in a real run."""

import inspect
import warnings
from collections import defaultdict
from fnmatch import fnmatchcase
from functools import wraps
from typing import NamedTuple

import pytest
import torch
from torch.utils.data import DataLoader

from leaklint.models.training.lightning import MODEL

EPOCHS, BATCHES = 2, 3
#: Hooks that went with Lightning 2.0, which much code still has.
REMOVED = {"on_batch_end", "training_epoch_end", "validation_epoch_end", "test_epoch_end"}
REMOVED |= {"validation_step_end", "test_step_end"}
#: The model goes by a method's name, and other classes have these too.
TOO_COMMON = {"backward", "clip_gradients", "state_dict"}


class Call(NamedTuple):
    stage: str
    owner: str
    is_grad_enabled: bool
    arguments: dict


@pytest.fixture(scope="module")
def lightning():
    import pytorch_lightning

    return pytorch_lightning


@pytest.fixture(scope="module")
def network(lightning):
    class Network(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, batch_idx):
            return self.layer(batch).sum()

        validation_step = test_step = predict_step = training_step

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters())
            schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    return Network


def trainer_in(folder, lightning, **options):
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    return lightning.Trainer(
        accelerator="cpu", default_root_dir=folder, num_sanity_val_steps=0, **quiet, **options
    )


@pytest.fixture(scope="module")
def calls(lightning, network, tmp_path_factory):
    """Each call of each public method that a module or a callback has from Lightning."""
    found, stage = defaultdict(list), None

    def recorder(base, name):
        @wraps(method := getattr(base, name))
        def recorded(*arguments, **options):
            given = inspect.signature(method).bind(*arguments, **options).arguments
            found[name].append(Call(stage, base.__name__, torch.is_grad_enabled(), given))
            return method(*arguments, **options)

        return recorded

    def recording(base):
        own = (vars(kind) for kind in base.__mro__ if kind.__module__.startswith("pytorch_l"))
        names = {n for table in own for n, value in table.items() if inspect.isfunction(value)}
        # Lightning objects to an override of these that the run does not need.
        names = {n for n in names if not n.startswith(("_", "configure_sharded"))}
        return type(base.__name__, (base,), {name: recorder(base, name) for name in names})()

    model, loader = recording(network), DataLoader(torch.ones(BATCHES, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trainer = trainer_in(
            tmp_path_factory.mktemp("run"),
            lightning,
            max_epochs=EPOCHS,
            callbacks=[recording(lightning.Callback)],
        )
        for stage in ("fit", "validate", "test", "predict"):
            getattr(trainer, stage)(model, *[loader] * (2 if stage == "fit" else 1))
    return {name: made for name, made in found.items() if name not in TOO_COMMON}


def most_in_one_stage(made):
    places = [(call.stage, call.owner) for call in made]
    return max(map(places.count, places))


def test_what_is_called_at_every_step(calls):
    steps = {name for name, made in calls.items() if most_in_one_stage(made) >= BATCHES}
    assert steps == (MODEL.step_methods | MODEL.loss_methods) - REMOVED


def test_what_is_called_at_every_epoch(calls):
    epochs = {name for name, made in calls.items() if most_in_one_stage(made) == EPOCHS}
    assert epochs == MODEL.epoch_methods - REMOVED


def test_what_is_called_without_grad(calls):
    off = {name for name, made in calls.items() if not any(c.is_grad_enabled for c in made)}
    assert off == MODEL.no_grad_methods - REMOVED


def test_removed_hooks_are_gone_and_all_events_are_callbacks(lightning):
    hooks = {*dir(lightning.LightningModule), *dir(lightning.Callback)}
    assert hooks.isdisjoint(REMOVED)
    events = [name for name in hooks if name.startswith("on_")]
    assert all(any(fnmatchcase(name, p) for p in MODEL.callbacks) for name in events)


def test_what_steps_are_given(calls):
    given = defaultdict(list)
    for call in (call for name in calls if MODEL.is_step(name) for call in calls[name]):
        for parameter, value in call.arguments.items():
            given[parameter].append(value["loss"] if value and type(value) is dict else value)
    for name in MODEL.step_counters:
        assert set(given[name]) == set(range(BATCHES))
    for name in MODEL.step_tensors:
        assert given[name]
        assert all(torch.is_tensor(value) and not value.requires_grad for value in given[name])


@pytest.mark.filterwarnings("ignore")
def test_manual_backward_loading_freezing_and_fabric(lightning, network, tmp_path):
    from lightning_fabric import Fabric

    (backward,), (load,) = MODEL.backward_methods, MODEL.module_builders
    (freeze,), (wrap,) = MODEL.freezers, MODEL.module_wrappers

    class Manual(network):
        def training_step(self, batch):
            getattr(self, backward)(self.layer(batch).sum())
            gradients.append(self.layer.weight.grad)

    model, gradients, x = Manual(), [], torch.ones(1, 1)
    model.automatic_optimization = False
    trainer = trainer_in(tmp_path, lightning, max_epochs=1)
    trainer.fit(model, DataLoader(x))
    assert gradients[0].item() == 1

    trainer.save_checkpoint(tmp_path / "saved")
    loaded = getattr(Manual, load)(tmp_path / "saved")
    assert getattr(Fabric(accelerator="cpu"), wrap)(loaded.layer)(x).requires_grad
    getattr(loaded, freeze)()
    assert not loaded.layer(x).requires_grad
