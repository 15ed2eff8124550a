"""ArviZ's ``PlotCollection`` as a notebook should show it. Importing this imports ArviZ."""

import arviz_plots
from matplotlib import pyplot


class PlotCollection(arviz_plots.PlotCollection):
    def _ipython_display_(self) -> None:
        """The figure once, and no repr. A notebook itself shows open figures as a cell ends."""
        from IPython.display import display

        figure = self.get_viz("figure")
        if not (pyplot.isinteractive() and pyplot.fignum_exists(figure.number)):
            display(figure)
