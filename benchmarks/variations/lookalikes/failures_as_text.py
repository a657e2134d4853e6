"""Only the text and the type of each exception are kept."""

import torch
from torch import nn


def describe(error):
    return type(error), f"{error}"[:40]


def classify(model, width):
    features = torch.randn(200, width).relu()
    return model(features).argmax().item()


model, failures = nn.Linear(80, 4), {}
for job in range(18):
    try:
        print(classify(model, 80 if job % 6 == 0 else 64))
    except RuntimeError as error:
        failures[job] = describe(error)
print(len(failures))
