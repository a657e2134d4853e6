"""What Matplotlib's pyplot does."""

from leaklint.models import Framework, within, words

PYPLOT = "matplotlib.pyplot"
CLOSE, SHOW = f"{PYPLOT}.close", f"{PYPLOT}.show"
#: Calls that open a figure, and the position and keyword of the argument that may name an old one.
OPENERS = {
    f"{PYPLOT}.figure": (0, "num"),
    f"{PYPLOT}.subplots": (None, "num"),
    f"{PYPLOT}.subplot_mosaic": (None, "num"),
    f"{PYPLOT}.matshow": (1, "fignum"),
}
#: Calls that choose a back end, and the back ends on which `show` closes nothing.
SWITCHES = words("matplotlib.use") | within(PYPLOT, "switch_backend")
FILE_BACKENDS = words("agg cairo pdf pgf ps svg")
#: IPython's way to show one.
DISPLAY = "display"
#: Functions and methods that show a window, or wait on one.
INTERACTIVE_CALLS = words(
    "draw_idle flush_events ginput interactive ion mpl_connect pause show waitforbuttonpress"
)
#: Methods of other libraries that close the figure that they are given, unless told `close=False`:
#: TensorBoard's, also as Lightning's `logger.experiment`. Streamlit closes all after each run.
CLOSING_METHODS = words("add_figure pyplot")
#: Calls that write a figure out and leave it open, by the last part or two of their names. Those of
#: MLflow 3.19, Comet 3.59, ClearML 2.1, Neptune 1.14, W&B 0.32 and Aim 3.29 are here. Not here are
#: those that convert it with Plotly, which closes it (`wandb.log` of a bare figure, `File.as_html`,
#: `aim.Figure`), and `log_image`, which closes in DVCLive but not in Lightning's W&B logger.
WRITERS = words(
    """savefig print_figure print_png buffer_rgba tostring_rgb tostring_argb print_to_buffer add_figure
    log_figure report_matplotlib_figure File.as_image wandb.Image aim.Image"""
)
#: Calls that write an image with no help from a figure.
IMAGE_WRITERS = words("imsave imwrite")
#: These empty a figure, and leave it open.
CLEARING_CALLS = words("cla clear clf")
CURRENT_FIGURE = f"{PYPLOT}.gcf"

TABLE = Framework(
    packages=words("matplotlib pylab"),
    aliases={"pylab": PYPLOT, "matplotlib.pylab": PYPLOT},
)
