"""What Accelerate does."""

from __future__ import annotations

from leaklint.models import within, words
from leaklint.models.training import Model

# Gathering keeps the graph in a single process, which is how most jobs are first run.
MODEL = Model(
    other_classes=within("accelerate", "*Accelerator"),
    graph_passers=words("gather gather_for_metrics pad_across_processes reduce"),
    module_wrappers=words("prepare prepare_model unwrap_model"),
)
