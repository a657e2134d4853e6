"""Find the sentence that is closest to a query."""
import torch
from transformers import RwkvConfig, RwkvModel

torch.manual_seed(0)
model = RwkvModel(RwkvConfig(vocab_size=1000, hidden_size=128, num_hidden_layers=3, context_length=64)).eval()


def embed(tokens):
    output = model(tokens, use_cache=False)
    return output.last_hidden_state[0, -1].detach()


query = embed(torch.randint(1000, (1, 12)))
best = (-1.0, None)
for number in range(250):
    sentence = embed(torch.randint(1000, (1, 12)))
    best = max(best, (torch.cosine_similarity(query, sentence, dim=0).item(), number))
print(best)
