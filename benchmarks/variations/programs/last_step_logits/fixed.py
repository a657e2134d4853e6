import torch
from torch import nn


@torch.no_grad()
def generate(lm, window, n_tokens):
    tokens, scores = [], ()
    while len(tokens) < n_tokens:
        logits = lm(window)
        next_scores = logits[:, -1, :].clone()
        scores += (next_scores,)
        token = next_scores.argmax(-1, keepdim=True)
        tokens.append(token.item())
        window = torch.cat([window[:, 1:], token], dim=1)
    return {"tokens": tokens, "scores": scores}


lm = nn.Sequential(nn.Embedding(100, 16), nn.Linear(16, 100))
out = generate(lm, torch.randint(100, (1, 256)), 15)
print(out["tokens"], torch.cat(out["scores"]).softmax(-1).amax(-1).mean().item())
