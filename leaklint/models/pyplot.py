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
#: Functions and methods that show a window, or wait on one.
INTERACTIVE_CALLS = words(
    "draw_idle flush_events ginput interactive ion mpl_connect pause show waitforbuttonpress"
)
#: Other libraries' methods that close the figure that they are given.
CLOSING_METHODS = words("add_figure pyplot")

TABLE = Framework(
    packages=words("matplotlib pylab"),
    aliases={"pylab": PYPLOT, "matplotlib.pylab": PYPLOT},
)
