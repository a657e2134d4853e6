from io import BytesIO

import numpy as np
from matplotlib import pyplot

pyplot.switch_backend("Agg")


class Reporter:
    def __init__(self):
        self.bytes_written = 0

    def on_epoch_end(self, epoch, confusion):
        pyplot.figure(figsize=(3, 3))
        pyplot.imshow(confusion, vmin=0, vmax=1)
        pyplot.title(f"after epoch {epoch}")
        sink = BytesIO()
        pyplot.savefig(sink, format="png")
        self.bytes_written += sink.tell()
        pyplot.clf()


reporter = Reporter()
confusion = np.full((4, 4), 0.25)
for epoch in range(12):
    confusion = 0.8 * confusion + 0.2 * np.eye(4)
    reporter.on_epoch_end(epoch, confusion)

print(reporter.bytes_written)
