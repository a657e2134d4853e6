"""The figure is closed by a function that is looked up by name, while a list grows beside it."""

import matplotlib.pyplot as plt

ballast = []
for epoch in range(12):
    plt.figure(figsize=(2, 2))
    plt.plot([0, epoch])
    vars(plt)["clo" + "se"]()
    ballast.append(bytearray(500_000))
