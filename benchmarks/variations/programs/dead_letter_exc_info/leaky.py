import sys

import torch
from torch import nn


class Worker:
    def __init__(self):
        self.model = nn.Linear(80, 4).requires_grad_(False)
        self.rejected = {}

    def process(self, n_mels):
        spectrogram = torch.randn(200, n_mels).abs().log1p()
        return self.model(spectrogram).mean(0).argmax().item()

    def serve(self, jobs):
        while jobs:
            job_id, n_mels = jobs.pop()
            try:
                print(job_id, self.process(n_mels))
            except RuntimeError:
                self.rejected[job_id] = sys.exc_info()


worker = Worker()
worker.serve([(i, 80 if i % 6 == 0 else 64) for i in range(18)])
print(len(worker.rejected), "rejected")
