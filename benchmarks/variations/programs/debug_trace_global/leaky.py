import functools

import torch

TRACE = []


def traced(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        result = fn(*args, **kwargs)
        TRACE.append((fn.__name__, result.detach().cpu()))
        return result

    return wrapper


@traced
def preprocess(image):
    return (image - image.mean()) / torch.std(image)


def handle_request():
    return preprocess(torch.rand(3, 64, 64)).amax().item()


for request in range(14):
    print(request, handle_request())
