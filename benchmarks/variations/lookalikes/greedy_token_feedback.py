"""Only integer tokens are fed back into the model, so no graph is carried."""

import torch
from torch import nn

lm = nn.Sequential(nn.Embedding(100, 64), nn.Linear(64, 100)).eval()
window, text = torch.randint(100, (1, 128)), []
while len(text) < 15:
    probs = lm(window)[:, -1].softmax(-1)
    token = torch.multinomial(probs, 1)
    window = torch.cat([window[:, 1:], token], dim=1)
    text.append(token.item())
print(text)
