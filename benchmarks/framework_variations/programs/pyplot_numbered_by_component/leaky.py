import matplotlib

matplotlib.use("Agg")

import numpy as np
from matplotlib.pyplot import close, figure, show

samples = np.random.default_rng(0).normal(size=(100, 12))
_, strengths, components = np.linalg.svd(samples, full_matrices=False)

rank = 0
while rank < len(components):
    fig = figure(num=rank + 1, figsize=(3, 2))
    ax = fig.add_subplot()
    ax.plot(components[rank])
    fig.canvas.draw()
    show()
    print(rank, f"{strengths[rank]:.2f}")
    rank += 1

close("all")
