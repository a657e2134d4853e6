import torch
from torch import nn


class KeywordSpotter(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(20, 48, batch_first=True)
        self.out = nn.Linear(48, 3)

    def forward(self, chunk, state=None):
        features, state = self.rnn(chunk, state)
        return {"logits": self.out(features[:, -1]), "state": state}


class Session:
    def __init__(self, model):
        self.model = model.eval()
        self.state = None

    def feed(self, chunk):
        result = self.model(chunk, self.state)
        self.state = result["state"]
        return result["logits"].argmax().item()


session = Session(KeywordSpotter())
for chunk in torch.randn(14, 1, 6, 20):
    print(session.feed(chunk))
