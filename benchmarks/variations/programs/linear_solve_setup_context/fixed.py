import torch


class DiagonalSolve(torch.autograd.Function):
    @staticmethod
    def forward(diagonal, rhs):
        return rhs / diagonal

    @staticmethod
    def setup_context(ctx, inputs, output):
        diagonal, _ = inputs
        ctx.save_for_backward(diagonal, output)

    @staticmethod
    def backward(ctx, grad):
        diagonal, solution = ctx.saved_tensors
        grad_rhs = grad / diagonal
        return -(grad_rhs * solution).sum(0), grad_rhs


def residual(stiffness):
    displacement = DiagonalSolve.apply(stiffness.exp(), torch.randn(100, 128))
    return displacement.square().mean()


stiffness = torch.zeros(128, requires_grad=True)
for it in range(14):
    (gradient,) = torch.autograd.grad(residual(stiffness), stiffness)
    stiffness.data -= gradient
print(stiffness.mean().item())
