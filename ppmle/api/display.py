"""Public names: plots, the report and the export of tables."""

from ppmle.display.export import export_table
from ppmle.display.plots.contour import plot_contour
from ppmle.display.plots.diagnostics import plot_fitted, plot_residuals
from ppmle.display.plots.forest import plot_forest
from ppmle.display.plots.hypotheses import plot_tests
from ppmle.display.plots.likelihood import plot_likelihood
from ppmle.display.plots.overlay import plot_overlay
from ppmle.display.plots.shrinkage import plot_shrinkage
from ppmle.display.report.page import report

__all__ = [
    "export_table",
    "plot_contour",
    "plot_fitted",
    "plot_forest",
    "plot_likelihood",
    "plot_overlay",
    "plot_residuals",
    "plot_shrinkage",
    "plot_tests",
    "report",
]
