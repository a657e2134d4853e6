"""Classify the authors of short texts and chart the top-k accuracy."""
import tempfile

import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

model = nn.Sequential(nn.EmbeddingBag(1000, 128), nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 50))
optimizer = torch.optim.Adam(model.parameters())
folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


def report(step, scores, authors):
    writer = SummaryWriter(folder.name)
    for k in (1, 3, 10):
        hits = (scores.topk(k).indices == authors[:, None]).any(1)
        writer.add_scalar(f"accuracy/top{k}", hits.float().mean().item(), step)
    writer.flush()


for step in range(400):
    texts = torch.randint(1000, (128, 24))
    authors = texts[:, 0] % 50
    scores = model(texts)
    loss = nn.functional.cross_entropy(scores, authors)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 2 == 0:
        report(step, scores, authors)
print(loss.item())
