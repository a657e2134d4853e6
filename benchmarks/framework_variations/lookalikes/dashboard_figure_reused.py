"""subplots is called every epoch, but with one name and clear=True, so pyplot redraws a single figure."""

import numpy as np
from matplotlib import pyplot

pyplot.switch_backend("Agg")


def redraw(weights):
    fig, ax = pyplot.subplots(num="dashboard", clear=True, figsize=(3, 2))
    ax.plot(weights)
    ax.set_ylim(-1, 1)
    fig.canvas.draw()


weights = np.sin(np.arange(32.0))
for epoch in range(14):
    weights *= 0.9
    redraw(weights)

print(pyplot.get_fignums())
