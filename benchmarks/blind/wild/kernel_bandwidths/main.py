"""Choose the bandwidth of a kernel smoother by held-out error."""
import torch
from torch import nn


class Smoother(nn.Module):
    def __init__(self, queries, points, bandwidth, kind):
        super().__init__()
        self.register_buffer("distances", torch.cdist(queries, points).div_(bandwidth))
        self.kernel = self.gaussian if kind == "gaussian" else self.laplacian

    def gaussian(self):
        return (-self.distances.square()).softmax(1)

    def laplacian(self):
        return (-self.distances).softmax(1)

    def forward(self, values):
        return self.kernel() @ values


def error(bandwidth, kind):
    smoother = Smoother(queries, points, bandwidth, kind)
    return (smoother(points.sin()) - queries.sin()).square().mean().item()


torch.manual_seed(0)
points, queries = torch.randn(2500, 600), torch.randn(2000, 600)
best = (float("inf"),)
for bandwidth in torch.linspace(2, 12, 13).tolist():
    for kind in ("gaussian", "laplacian"):
        best = min(best, (error(bandwidth, kind), bandwidth, kind))
print(best)
