"""The module-level cache meets ever-new keys but evicts its oldest entry."""

from collections import OrderedDict

import torch

MAX_ENTRIES = 3
_filters = OrderedDict()


def filterbank(sample_rate):
    if sample_rate in _filters:
        _filters.move_to_end(sample_rate)
    else:
        _filters[sample_rate] = torch.outer(torch.arange(64.0), torch.linspace(0, sample_rate, 257)).cos()
        while len(_filters) > MAX_ENTRIES:
            _filters.popitem(last=False)
    return _filters[sample_rate]


for rate in range(8000, 24000, 1000):
    print((filterbank(rate) @ torch.rand(257)).max().item())
