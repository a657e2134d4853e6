import numpy as np
from nengo import Connection, Ensemble, Network, Node, Probe
from nengo_dl import Simulator


def build_integrator(tau=0.1):
    with Network(seed=4) as net:
        drive = Node(lambda t: np.sin(6 * t))
        memory = Ensemble(n_neurons=800, dimensions=1)
        Connection(drive, memory, transform=tau, synapse=tau)
        Connection(memory, memory, synapse=tau)
        value = Probe(memory, synapse=0.02)
    return net, value


net, value = build_integrator()
with Simulator(net, progress_bar=False) as sim:
    for segment in range(10):
        sim.run_steps(100)
        print(segment, f"{sim.data[value][-1, 0]:.2f}")
