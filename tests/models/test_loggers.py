"""Which experiment loggers close the figure that they are given."""

import sys

from leaklint.models import pyplot

#: By the name that the model has for it.
CALLS = {
    "add_figure": "torch.utils.tensorboard.SummaryWriter('runs').add_figure('a', figure)",
    "wandb.Image": "wandb.Image(figure)",
    "log_figure": "mlflow.log_figure(figure, 'a.png')",
}
OFFLINE = {
    "MPLBACKEND": "Agg",
    "MLFLOW_TRACKING_URI": "mlruns",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
}


def test_only_those_that_the_model_names_close_it(workspace):
    script = "import matplotlib.pyplot as plt, mlflow, torch.utils.tensorboard, wandb\n" + "".join(
        f"figure = plt.figure()\n{call}\nprint(plt.fignum_exists(figure.number))\n"
        for call in CALLS.values()
    )
    done = workspace.run(sys.executable, "-c", script, **OFFLINE)
    stays_open = [str(name not in pyplot.CLOSING_METHODS) for name in CALLS]
    assert done.stdout.split() == stays_open, done.stderr
    assert CALLS.keys() <= pyplot.WRITERS
