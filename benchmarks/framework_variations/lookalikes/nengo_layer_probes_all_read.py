"""Every layer is probed, but every probe is read, and each fixed-length batch replaces the last result."""

import nengo
import nengo_dl
import numpy as np

with nengo.Network(seed=0) as net:
    nengo_dl.configure_settings(stateful=False)
    source = nengo.Node(np.zeros(2))
    previous = source
    probes = {}
    for name in ("early", "middle", "late"):
        layer = nengo.Ensemble(30, 2)
        nengo.Connection(previous, layer)
        probes[name] = nengo.Probe(layer.neurons)
        previous = layer

with nengo_dl.Simulator(net, minibatch_size=4, progress_bar=False) as sim:
    for level in range(12):
        activity = sim.predict_on_batch({source: np.full((4, 20, 2), level / 12)})
        print({name: float(activity[probe].mean()) for name, probe in probes.items()})
