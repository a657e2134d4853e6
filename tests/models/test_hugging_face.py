"""The models of Transformers, Accelerate, PEFT and Diffusers, against the real libraries.

One file, with late imports, so that only one worker spends the seconds that those take.
"""

import dataclasses
import re
from collections import defaultdict
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
import torch

from leaklint.models.known import TRAINING
from leaklint.models.training import accelerate as accelerate_table
from leaklint.models.training import diffusers as diffusers_table
from leaklint.models.training import transformers as transformers_table

TOKENS = torch.tensor([[1, 2, 3]])
TINY = {
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_attention_heads": 1,
    "num_hidden_layers": 1,
    "vocab_size": 8,
}
VISION = TINY | {"image_size": 4, "patch_size": 2}


@pytest.fixture(scope="module", autouse=True)
def offline():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield


@cache
def exported(package):
    """The ancestors of each name, by the source: to import every class would take a minute."""
    library, bases = import_module(package), defaultdict(set)
    for path in Path(library.__file__).parent.rglob("*.py"):
        if not path.name.startswith(("dummy_", "modular_")):
            for name, listed in re.findall(r"\nclass (\w+)\(([^)]*)\):", path.read_text("utf-8")):
                bases[name].update(re.findall(r"[\w.]+", listed.replace("torch.nn.", "nn.")))

    def ancestors(name):
        found = [name]
        for kind in found:
            found += bases[kind].difference(found)
        return set(found[1:])

    return {name: ancestors(name) for name in library.__all__ if "." not in name}


def unmatched(package, base):
    models = [name for name, ancestors in exported(package).items() if base in ancestors]
    assert len(models) > 5
    return {name for name in models if not TRAINING.describes(f"{package}.{name}")}


def built(name, **options):
    kind = getattr(import_module("transformers"), name)
    return kind(kind.config_class(**options))


def language_model():
    return built("GPT2LMHeadModel", **TINY, bos_token_id=0, eos_token_id=0, pad_token_id=0)


@pytest.mark.parametrize(
    ("package", "factories"),
    [
        ("transformers", ("AutoModel", "AutoBackbone")),
        ("diffusers", ("AutoModel",)),
        ("peft", ("AutoPeftModel", "get_peft_model")),
    ],
)
def test_only_modules_and_their_factories_match(package, factories):
    others = [name for name, ancestors in exported(package).items() if "nn.Module" not in ancestors]
    matched = [name for name in others if TRAINING.is_module_class(f"{package}.{name}")]
    assert matched
    assert [name for name in matched if not name.startswith(factories)] == []


def test_every_transformers_model_matches():
    assert unmatched("transformers", "PreTrainedModel") == set()


def test_submodules_and_builders_exist():
    text = TINY | {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    llava = {"text_config": text | {"model_type": "llama"}}
    llava["vision_config"] = VISION | {"model_type": "clip_vision_model"}
    models = [
        built("BertModel", **TINY),
        built("BertForSequenceClassification", **TINY),
        built("RobertaForMaskedLM", **TINY),
        built("T5Model", d_model=4, d_kv=4, d_ff=4, num_layers=1, num_heads=1, vocab_size=8),
        built("CLIPModel", text_config=text, vision_config=VISION, projection_dim=4),
        (multimodal := built("LlavaForConditionalGeneration", **llava)),
        multimodal.model,
        language_model(),
    ]
    names = transformers_table.MODEL.submodules - {"get_audio_features"}
    for name in names:
        parts = [part for model in models if (part := getattr(model, name, None)) is not None]
        assert parts, name
        assert all(isinstance(p, torch.nn.Module) or name.startswith("get_") for p in parts), name

    import transformers

    assert callable(transformers.ClapModel.get_audio_features)
    for name in transformers_table.MODEL.module_builders:
        assert hasattr(transformers.AutoModel, name) or hasattr(transformers.BertModel, name)


def test_output_fields():
    from transformers import modeling_outputs

    outputs = filter(dataclasses.is_dataclass, vars(modeling_outputs).values())
    fields = [field for output in outputs for field in dataclasses.fields(output)]
    # Names that any object may have. All but `cache` are of the time-series models alone.
    too_common = {"cache", "loc", "params", "scale", "sequences", "static_features"}
    assert {f.name for f in fields if not TRAINING.is_output_field(f.name)} == too_common
    single = {str(field.type) for field in fields if field.name in TRAINING.output_fields}
    assert all(re.fullmatch(r"torch\.\w*Tensor \| None", kind) for kind in single), single


def test_a_loaded_model_gives_graphs_except_from_generate(tmp_path):
    from transformers import AutoModelForCausalLM

    language_model().save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert not TRAINING.builds_frozen("transformers.AutoModelForCausalLM.from_pretrained")
    output = model(TOKENS, labels=TOKENS, output_hidden_states=True)
    assert all(part.grad_fn for part in (output.loss, output.logits, output.hidden_states[-1]))
    assert output.past_key_values.layers[0].keys.grad_fn

    (method,) = TRAINING.inference_methods
    generated = getattr(model, method)(
        TOKENS, max_new_tokens=1, output_logits=True, return_dict_in_generate=True
    )
    assert not generated.logits[0].requires_grad


def test_the_pace_and_grad_mode_of_trainer_and_its_callbacks(tmp_path):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    modes = defaultdict(list)

    def recording(base, names):
        def recorder(name):
            def method(self, *arguments, **options):
                modes[name].append(torch.is_grad_enabled())
                return getattr(base, name)(self, *arguments, **options)

            return method

        return type(base.__name__, (base,), {name: recorder(name) for name in names})

    events = [name for name in vars(TrainerCallback) if not name.startswith("_")]
    methods = ["compute_loss", "prediction_step", "training_step"]
    epochs, data = 2, [{"input_ids": TOKENS[0], "labels": TOKENS[0]}] * 4
    arguments = TrainingArguments(
        tmp_path,
        num_train_epochs=epochs,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        gradient_accumulation_steps=2,
        **dict.fromkeys(("eval_strategy", "save_strategy"), "epoch"),
        disable_tqdm=True,
        report_to="none",
        use_cpu=True,
    )
    recording(Trainer, methods)(
        language_model(),
        arguments,
        train_dataset=data,
        eval_dataset=data,
        callbacks=[recording(TrainerCallback, events)],
    ).train()

    names, table = {*events, *methods}, transformers_table.MODEL
    assert names >= table.step_methods | table.epoch_methods | table.loss_methods
    steps = {name for name in names if len(modes[name]) >= 2 * epochs}
    assert steps == set(filter(TRAINING.is_step, names))
    assert {name for name in names - steps if len(modes[name]) >= epochs} == table.epoch_methods
    assert all(any(modes[name]) for name in names if modes[name])
    assert names.isdisjoint(TRAINING.no_grad_methods)


@pytest.fixture
def accelerator():
    from accelerate import Accelerator

    return Accelerator(cpu=True)


@pytest.mark.parametrize("method", sorted(accelerate_table.MODEL.graph_passers))
def test_accelerate_passes_a_graph_on(accelerator, method):
    loss = torch.ones(2, requires_grad=True) * 2
    assert getattr(accelerator, method)(loss).grad_fn


@pytest.mark.parametrize("method", sorted(accelerate_table.MODEL.module_wrappers))
def test_accelerate_gives_back_the_module(accelerator, method):
    model = torch.nn.Linear(1, 1)
    assert getattr(accelerator, method)(model) is model


def test_accelerate_prepares_in_order_and_backpropagates(accelerator):
    model = torch.nn.Linear(1, 1)
    optimizer, prepared = accelerator.prepare(torch.optim.SGD(model.parameters()), model)
    assert isinstance(optimizer, torch.optim.Optimizer)
    accelerator.backward(prepared(torch.ones(1)).sum())
    assert model.weight.grad is not None


def test_every_peft_model_matches():
    assert unmatched("peft", "PeftModel") | unmatched("peft", "BaseTuner") == set()


@pytest.mark.filterwarnings("ignore:Could not find a config file")
@pytest.mark.parametrize(
    "loader", ["PeftModel", "PeftModelForCausalLM", "PeftMixedModel", "AutoPeftModelForCausalLM"]
)
def test_a_new_adapter_is_trainable_and_a_loaded_one_on_request(loader, tmp_path):
    import peft

    def has_graph(model):
        return model(TOKENS).logits.requires_grad

    def loaded(**options):
        base = [] if loader.startswith("Auto") else [language_model()]
        return getattr(peft, loader).from_pretrained(*base, str(tmp_path / "adapter"), **options)

    model = language_model()
    model.save_pretrained(tmp_path / "base")
    model.name_or_path = str(tmp_path / "base")
    config = peft.LoraConfig(r=1, task_type="CAUSAL_LM", fan_in_fan_out=True)
    adapted = peft.get_peft_model(model.requires_grad_(False), config)
    assert has_graph(adapted)
    assert not TRAINING.builds_frozen("peft.get_peft_model")

    adapted.save_pretrained(tmp_path / "adapter")
    assert TRAINING.builds_frozen(f"peft.{loader}.from_pretrained")
    assert [has_graph(loaded()), has_graph(loaded(is_trainable=True))] == [False, True]


def test_diffusers_models_match_but_for_parts_of_single_pipelines():
    missed = unmatched("diffusers", "ModelMixin")
    parts = r".*(okenizer|Bank|Conditioner|Connectors?|Embedder|Head|Projection)"
    assert {name for name in missed if not re.fullmatch(parts, name)} == set()


def test_diffusers_parts_and_outputs_have_graphs_and_a_pipeline_has_none(tmp_path):
    from diffusers import AutoencoderKL, DDPMPipeline, DDPMScheduler, UNet2DModel, VQModel

    small = {"block_out_channels": [2], "norm_num_groups": 1}
    image, table = torch.rand(1, 3, 4, 4), diffusers_table.MODEL
    assert all(hasattr(AutoencoderKL, name) for name in table.module_builders)
    assert table.submodules == {"diffusers.encode", "diffusers.decode"}

    AutoencoderKL(**small).save_pretrained(tmp_path)
    vae = AutoencoderKL.from_pretrained(tmp_path)
    encoded, quantised = vae.encode(image), VQModel(**small).encode(image)
    decoded = vae.decode(encoded.latent_dist.sample().detach())
    assert all(map(table.is_output_field, [*encoded, *quantised, *decoded]))
    assert all(part.grad_fn for part in (encoded.latent_dist.mean, quantised[0], decoded.sample))

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet, modes = UNet2DModel(sample_size=4, add_attention=False, **small, **blocks), []
    unet.register_forward_hook(lambda *_: modes.append(torch.is_grad_enabled()))
    assert unet(image, 1).sample.grad_fn
    pipeline = DDPMPipeline(unet, DDPMScheduler())
    pipeline(num_inference_steps=1, output_type="np")
    assert modes == [True, False]
    assert not isinstance(pipeline, torch.nn.Module)
