"""For each library a leak and its harmless twin, with the library installed and without it."""

import sys
import venv
from importlib.util import find_spec

import pytest

from leaklint import check

LOOP = "kept = []\nfor batch in loader:\n    kept.append(HERE)\ntorch.save(kept, 'x')\n"
CALLBACK = """\
class Recorder({}):
    def __init__(self):
        self.kept = []

    def HERE(self, *arguments, **options):
        self.kept.append(torch.ones(256, 256))
"""
HANDLER = """\
model = torch.nn.Linear(4, 4)
app, kept = {}, []

@app.post("/predict")
def predict():
    kept.append(model(torch.ones(4)))
    HERE
"""
#: The library, the code, the rule, and what stands for HERE in the leak and in its twin.
CASES = {
    "transformers, generate": (
        "transformers",
        "model = transformers.AutoModelForCausalLM.from_pretrained('x')\n" + LOOP,
        "LK303",
        "model(**batch).logits",
        "model.generate(**batch)",
    ),
    "transformers, a part": (
        "transformers",
        "model = transformers.BertForNextSentencePrediction.from_pretrained('x')\n" + LOOP,
        "LK303",
        "model.bert(**batch).pooler_output",
        "model.bert(**batch).pooler_output.detach()",
    ),
    "transformers, no model": (
        "transformers",
        "encode = transformers.HERE.from_pretrained('x')\n" + LOOP.replace("HERE", "encode(batch)"),
        "LK303",
        "DPRQuestionEncoder",
        "DPRQuestionEncoderTokenizer",
    ),
    "transformers, a collator": (
        "transformers",
        "apply = transformers.HERE(settings)\n" + LOOP.replace("HERE", "apply(batch)"),
        "LK303",
        "BertForTokenClassification",
        "DataCollatorForTokenClassification",
    ),
    "transformers, a callback": (
        "transformers",
        CALLBACK.format("transformers.TrainerCallback"),
        "LK102",
        "on_step_end",
        "on_train_end",
    ),
    "accelerate": (
        "accelerate",
        "accelerator = accelerate.Accelerator()\n"
        "model, loader = accelerator.prepare(torch.nn.Linear(4, 4), data)\n" + LOOP,
        "LK303",
        "accelerator.gather(model(batch))",
        "accelerator.gather(model(batch).detach())",
    ),
    "peft": (
        "peft",
        "model = peft.PeftModel.from_pretrained(HERE)\n"
        + LOOP.replace("HERE", "model(**batch).logits"),
        "LK303",
        "base, 'x', is_trainable=True",
        "base, 'x'",
    ),
    "diffusers": (
        "diffusers",
        "vae = diffusers.AutoencoderKL.from_pretrained('x')\n"
        "pipeline = diffusers.DiffusionPipeline.from_pretrained('x')\n" + LOOP,
        "LK303",
        "vae.decode(batch).sample",
        "pipeline(batch).images",
    ),
    "einops": (
        "einops",
        "model = torch.nn.Linear(4, 4)\n" + LOOP,
        "LK303",
        "einops.rearrange(model(batch), 'a b -> b a')",
        "einops.rearrange(model(batch).detach(), 'a b -> b a')",
    ),
    "lightning, a step": (
        "pytorch_lightning",
        """\
class Network(pytorch_lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.total = torch.nn.Linear(4, 4), 0

    def HERE(self, batch, batch_idx):
        loss = self.layer(batch).sum()
        self.total += loss
        return loss
""",
        "LK302",
        "training_step",
        "validation_step",
    ),
    "lightning, a callback": (
        "pytorch_lightning",
        CALLBACK.format("pytorch_lightning.Callback"),
        "LK102",
        "on_train_batch_end",
        "on_fit_end",
    ),
    "fastapi": ("fastapi", HANDLER.format("fastapi.FastAPI()"), "LK303", "pass", "kept.clear()"),
    "flask": ("flask", HANDLER.format("flask.Flask(__name__)"), "LK303", "pass", "kept.clear()"),
}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    venv.create(folder := tmp_path_factory.mktemp("bare"), symlinks=sys.platform != "win32")
    return str(folder)


@pytest.mark.parametrize(
    ("name", "is_installed"),
    [(name, False) for name in CASES] + [(name, True) for name in CASES],
)
def test_a_leak_and_its_twin(name, is_installed, bare, workspace):
    library, text, code, *fillings = CASES[name]
    assert find_spec(library)
    found = []
    for filling in fillings:
        path = workspace.write(
            "job.py", f"import torch, {library}\n" + text.replace("HERE", filling)
        )
        report = check([path], isolated=True, python=sys.executable if is_installed else bare)
        assert report.errors == []
        found.append([finding.code for finding in report.findings])
    assert found == [[code], []]
