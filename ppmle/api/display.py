"""Public names: display."""

from ppmle.display.export import export_table
from ppmle.display.plots.forest import plot_forest
from ppmle.display.report.page import report

__all__ = ["export_table", "plot_forest", "report"]
