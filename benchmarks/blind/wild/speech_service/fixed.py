"""A speech decoder behind an HTTP endpoint, exercised in process."""
import os
import random

os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")

import torch
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel
from torch import nn

codebook = nn.Embedding(512, 96)
decoder = nn.Sequential(
    *[layer for _ in range(12) for layer in (nn.Conv1d(96, 96, 7, padding=3), nn.SiLU())],
    nn.ConvTranspose1d(96, 48, 8, stride=4, padding=2),
    nn.SiLU(),
    nn.Conv1d(48, 1, 7, padding=3),
    nn.Tanh(),
).eval()
app = FastAPI()


class Utterance(BaseModel):
    codes: list[int]


@app.post("/speak")
def speak(utterance: Utterance):
    with torch.inference_mode():
        frames = codebook(torch.tensor([utterance.codes])).transpose(1, 2)
        audio = decoder(frames)
    return {"samples": audio.shape[-1], "peak": audio.abs().max().item()}


random.seed(0)
samples = 0
with TestClient(app) as client:
    for request in range(240):
        codes = random.choices(range(512), k=random.randint(200, 700))
        samples += client.post("/speak", json={"codes": codes}).json()["samples"]
print(samples)
