import time

from pyeddl import eddl
from pyeddl.tensor import Tensor

signal = eddl.Input([512])
hidden = eddl.ReLu(eddl.Dense(signal, 2048))
net = eddl.Model([signal], [eddl.Softmax(eddl.Dense(hidden, 10))])
eddl.build(net, eddl.adam(0.001), ["soft_cross_entropy"], ["categorical_accuracy"], eddl.CS_CPU())


def samples_per_second(model, count):
    batch = Tensor.ones([count, 512])
    started = time.perf_counter()
    eddl.predict(model, [batch])
    return count / (time.perf_counter() - started)


count = 192
for repeat in range(12):
    print(count, round(samples_per_second(net, count)))
