import torch
from torch import nn


def ema(old, new, decay):
    return old * decay + new * (1 - decay)


class CenteredLoss(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.register_buffer("center", torch.zeros(dim))

    def forward(self, student_out, teacher_out):
        target = (teacher_out - self.center).softmax(-1).detach()
        self.update_center(teacher_out)
        return -(target * student_out.log_softmax(-1)).sum(-1).mean()

    def update_center(self, teacher_out):
        self.center = ema(self.center, teacher_out.mean(0), 0.9)


def mlp():
    return nn.Sequential(nn.Linear(12, 128), nn.GELU(), nn.Linear(128, 16))


student, teacher, criterion = mlp(), mlp(), CenteredLoss(16)
for x in torch.randn(14, 48, 12):
    loss = criterion(student(x), teacher(x))
    student.zero_grad()
    loss.backward()
    print(loss.item())
