"""Maximum likelihood for PyMC models, set beside the posterior."""

from ppmle.display.export import export_table
from ppmle.display.plots.contour import plot_contour
from ppmle.display.plots.diagnostics import plot_fitted, plot_residuals
from ppmle.display.plots.forest import plot_forest
from ppmle.display.plots.hypotheses import plot_tests
from ppmle.display.plots.likelihood import plot_likelihood
from ppmle.display.plots.overlay import plot_overlay
from ppmle.display.plots.shrinkage import plot_shrinkage
from ppmle.display.report.page import report
from ppmle.display.summary import summary
from ppmle.errors import ConvergenceError, FitWarning, ModelError, PpmleError
from ppmle.fitting.constraints import AtLeast, AtMost, Equal
from ppmle.fitting.findings import Finding, Status
from ppmle.fitting.fit import fit
from ppmle.fitting.hierarchy.table import latent_summary
from ppmle.fitting.partitions.fit import fit_partitions
from ppmle.fitting.result import Fit
from ppmle.fitting.saving.loading import load
from ppmle.fitting.saving.storing import save
from ppmle.frontdoors.density import Density
from ppmle.frontdoors.distribution import fit_distribution
from ppmle.frontdoors.ranking import Ranking, rank_distributions
from ppmle.inference.choice.criteria import compare_models
from ppmle.inference.choice.influence import influence
from ppmle.inference.choice.information_matrix import information_matrix_test
from ppmle.inference.choice.vuong import VuongTest, vuong_test
from ppmle.inference.derived import Derived, delta_method
from ppmle.inference.evaluation import (
    LikelihoodAt,
    information,
    likelihood_at,
    loglik,
    score,
    scores,
)
from ppmle.inference.hypotheses.quadratic import score_test, wald_test
from ppmle.inference.hypotheses.ratio import lr_test
from ppmle.inference.hypotheses.result import HypothesisTest
from ppmle.inference.intervals import confint
from ppmle.inference.prediction.effects import marginal_effects
from ppmle.inference.prediction.predict import fitted, predict
from ppmle.inference.prediction.residuals import residuals
from ppmle.inference.prediction.simulation import simulate
from ppmle.inference.profiling.curves import profile, profile_region
from ppmle.inference.profiling.targets import HigherMaximumError
from ppmle.inference.resampling.bootstrap import Bootstrap, bootstrap
from ppmle.inference.resampling.study import Study, simulation_study
from ppmle.posterior.compare import compare_posterior
from ppmle.posterior.densities import prior_density
from ppmle.posterior.result import Comparison, Comparisons

__all__ = [
    "AtLeast",
    "AtMost",
    "Bootstrap",
    "Comparison",
    "Comparisons",
    "ConvergenceError",
    "Density",
    "Derived",
    "Equal",
    "Finding",
    "Fit",
    "FitWarning",
    "HigherMaximumError",
    "HypothesisTest",
    "LikelihoodAt",
    "ModelError",
    "PpmleError",
    "Ranking",
    "Status",
    "Study",
    "VuongTest",
    "bootstrap",
    "compare_models",
    "compare_posterior",
    "confint",
    "delta_method",
    "export_table",
    "fit",
    "fit_distribution",
    "fit_partitions",
    "fitted",
    "influence",
    "information",
    "information_matrix_test",
    "latent_summary",
    "likelihood_at",
    "load",
    "loglik",
    "lr_test",
    "marginal_effects",
    "plot_contour",
    "plot_fitted",
    "plot_forest",
    "plot_likelihood",
    "plot_overlay",
    "plot_residuals",
    "plot_shrinkage",
    "plot_tests",
    "predict",
    "prior_density",
    "profile",
    "profile_region",
    "rank_distributions",
    "report",
    "residuals",
    "save",
    "score",
    "score_test",
    "scores",
    "simulate",
    "simulation_study",
    "summary",
    "vuong_test",
    "wald_test",
]
