import nengo
import nengo_dl
import numpy as np
import tensorflow as tf

WIDTHS = [256] * 10

with nengo.Network(seed=3) as net:
    nengo_dl.configure_settings(stateful=False)
    sensor = nengo.Node(np.zeros(16))
    x = sensor
    layer_probes = []
    for width in WIDTHS:
        x = nengo_dl.Layer(tf.keras.layers.Dense(width))(x)
        x = nengo_dl.Layer(nengo.RectifiedLinear())(x)
        layer_probes.append(nengo.Probe(x))
    logits = nengo_dl.Layer(tf.keras.layers.Dense(3))(x)
    output = nengo.Probe(logits)

recordings = np.random.default_rng(0).random((200, 40, 16), dtype="float32")
with nengo_dl.Simulator(net, minibatch_size=50, progress_bar=False) as sim:
    results = sim.predict({sensor: recordings}, verbose=0)

print(results[output][:, -1].argmax(axis=1)[:10])
