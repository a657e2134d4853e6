import torch


def predict(params, x):
    for w, b in zip(params[::2], params[1::2]):
        x = x + 0.1 * torch.tanh(x @ w + b)
    return x.sum(1, keepdim=True)


def sgd(params, grads, lr):
    return [(p - lr * g).detach().requires_grad_() for p, g in zip(params, grads)]


def train(x, y, steps):
    params = [torch.randn(shape, requires_grad=True) for shape in [(6, 6), (6,)] * 12]
    for _ in range(steps):
        loss = (predict(params, x) - y).square().mean()
        grads = torch.autograd.grad(loss, params)
        params = sgd(params, grads, 0.02)
    return loss.item()


x = torch.randn(64, 6)
print(train(x, x[:, :1], 16))
