"""The prefix grows, but reduce_retracing relaxes the shape at the second trace and there is no third."""

import tensorflow as tf


class Monitor:
    @tf.function(reduce_retracing=True)
    def spread(self, values):
        return tf.math.reduce_std(values)


monitor = Monitor()
values = tf.random.normal((64,))
for seen in range(4, 64, 4):
    print(seen, float(monitor.spread(values[:seen])))
