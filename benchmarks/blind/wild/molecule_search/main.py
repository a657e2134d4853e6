"""Hill-climb over chain molecules with a message-passing property model."""
import random

import torch
from torch import nn

ATOMS = "CNOSPF"
GRAPHS = {}


class MolGraph:
    def __init__(self, smiles):
        self.atoms = [[float(atom == other) for other in ATOMS] + [0.0] * 58 for atom in smiles]
        self.bonds = [(index, index + 1) for index in range(len(smiles) - 1)]


def featurize(molecules, cache=True):
    graphs = []
    for smiles in molecules:
        graph = GRAPHS.get(smiles) or MolGraph(smiles)
        if cache:
            GRAPHS[smiles] = graph
        graphs.append(graph)
    return graphs


class Predictor(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(64, 128)
        self.message = nn.Linear(128, 128)
        self.readout = nn.Linear(128, 1)

    def forward(self, graph):
        hidden = self.embed(torch.tensor(graph.atoms)).relu()
        source, target = torch.tensor(graph.bonds).T
        for depth in range(3):
            hidden = hidden.index_add(0, target, self.message(hidden[source])).tanh()
        return self.readout(hidden.mean(0))


def mutate(smiles):
    return "".join(random.choice(ATOMS) if random.random() < 0.2 else atom for atom in smiles)


random.seed(0)
predictor = Predictor().eval()
best = (float("-inf"), "C" * 30)
for generation in range(300):
    candidates = [mutate(best[1]) for _ in range(24)]
    with torch.no_grad():
        scores = [predictor(graph).item() for graph in featurize(candidates)]
    best = max(best, *zip(scores, candidates))
print(best)
