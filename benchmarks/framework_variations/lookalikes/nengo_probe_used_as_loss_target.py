"""Neither probe is indexed, but the loss reads both, and the loop runs a fixed length with the probes reset."""

import nengo
import nengo_dl
import numpy as np

with nengo.Network(seed=0) as net:
    command = nengo.Node([0.5])
    motor = nengo.Ensemble(30, 1)
    nengo.Connection(command, motor)
    net.raw = nengo.Probe(motor)
    net.smooth = nengo.Probe(motor, synapse=0.01)

wanted = np.full((1, 20, 1), 0.5)
with nengo_dl.Simulator(net, progress_bar=False) as sim:
    sim.compile(loss={net.raw: "mse", net.smooth: "mae"})
    print(sim.evaluate(wanted, {net.raw: wanted, net.smooth: wanted}, verbose=0))
    for trial in range(12):
        sim.reset(seed=trial)
        sim.run_steps(20)
        print(trial, sim.n_steps)
