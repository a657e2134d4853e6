import nengo
import numpy as np
from nengo_dl import Simulator, configure_settings

values = np.random.default_rng(0).uniform(-1, 1, (8, 1, 2)).astype("float32")

with nengo.Network(seed=0) as net:
    configure_settings(stateful=False)
    stimulus = nengo.Node([0, 0])
    population = nengo.Ensemble(40, dimensions=2)
    nengo.Connection(stimulus, population)
    decoded = nengo.Probe(population, synapse=0.01)


def error_after(sim, n_steps):
    held = np.tile(values, (1, n_steps, 1))
    return sim.evaluate(x={stimulus: held}, y={decoded: held}, verbose=0)["loss"]


def main():
    with Simulator(net, minibatch_size=8, progress_bar=False) as sim:
        sim.compile(loss={decoded: "mse"})
        for n_steps in [5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60]:
            print(n_steps, f"{error_after(sim, n_steps):.3f}")


if __name__ == "__main__":
    main()
