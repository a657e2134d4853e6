"""A wrapper subclass is measured by the tensors inside it."""

import json

import pytest
import torch
from conftest import BIN

from leaklint.runtime.meter import amount_of


class Quantized(torch.Tensor):
    @staticmethod
    def __new__(cls, parts, device):
        return torch.Tensor._make_wrapper_subclass(cls, (1000,), device=device)

    def __init__(self, parts, device):
        self.parts = parts

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError(function)


@pytest.mark.parametrize("place", ["cpu", "cuda:0"])
def test_a_wrapper_has_no_memory_of_its_own(place):
    inner = Quantized({"codes": torch.ones(100, dtype=torch.int8)}, place)
    outer = Quantized([inner, torch.ones(2)], place)
    for things in ([outer], [outer, inner, outer.parts[1]]):
        amount = amount_of(things)
        assert (amount.bytes, amount.tensors, amount.devices) == (108, 2, ())


SHARDED = """
    import torch
    from torch import nn
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Shard, distribute_tensor

    class Piece(nn.Module):
        made = []
        def __init__(self):
            super().__init__()
            self.register_buffer("part", distribute_tensor(torch.ones(200), mesh, [Shard(0)]))
            Piece.made.append(self)

    mesh = init_device_mesh("cpu", (2,))
    model = fully_shard(nn.Linear(64, 64), mesh=mesh)
    optimizer, history = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(16):
        model(torch.ones(4, 64)).sum().backward()
        optimizer.step()
        getattr(history, "app" + "end")(model.weight.grad)
        optimizer.zero_grad()
        Piece()
    torch.distributed.destroy_process_group()
"""


def test_dtensor_and_fsdp2_on_two_ranks(workspace):
    workspace.write("train.py", SHARDED)
    launch = BIN / "torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    done = workspace.leaklint("--confirm", "--output-format", "json", "--", *launch, "train.py")
    report = json.loads(done.stdout)
    assert report["command"]["status"] == 0, done.stderr
    ranks = report["findings"][0]["confirmation"]["ranks"]
    assert [(rank["verdict"], rank["bytes_per_turn"]) for rank in ranks] == [("confirmed", 400)] * 2
    shard = 32 * (64 + 1) * 4  # the bias's gradient is in the same storage
    found = report["command"]["unexplained"]
    assert sorted((g["rank"], g["holder"], g["bytes_per_turn"], g["stored_at"]) for g in found) == [
        (rank, "history", shard, "train.py:20") for rank in (0, 1)
    ]
