"""Maximum likelihood for PyMC models, set beside the posterior."""

from .display.export import export_table
from .display.plots.contour import plot_contour
from .display.plots.diagnostics import plot_fitted, plot_residuals
from .display.plots.forest import plot_forest
from .display.plots.hypotheses import plot_tests
from .display.plots.likelihood import plot_likelihood
from .display.plots.overlay import plot_overlay
from .display.plots.regression import plot_curve
from .display.plots.shrinkage import plot_shrinkage
from .display.plots.survival import plot_survival
from .display.plots.sweep import plot_sweep
from .display.report.page import report
from .display.summary import summary
from .distributions.density import Density
from .distributions.fit import fit_distribution
from .distributions.ranking import Ranking, rank_distributions
from .errors import ConvergenceError, FitWarning, ModelError, PpmleError
from .findings import Finding, Status
from .fitting.fit import fit
from .fitting.partitions.fit import fit_partitions
from .fitting.quantities.latents import latent_summary
from .fitting.result import Fit
from .inference.choice.criteria import compare_models
from .inference.choice.influence import influence
from .inference.choice.information_matrix import information_matrix_test
from .inference.choice.simulated_checks import simulated_checks
from .inference.choice.vuong import VuongTest, vuong_test
from .inference.derived import Derived, delta_method
from .inference.evaluation import LikelihoodAt, information, likelihood_at, loglik, score, scores
from .inference.higher_maximum import HigherMaximumError
from .inference.hypotheses.anova import anova
from .inference.hypotheses.ratio import lr_test
from .inference.hypotheses.result import HypothesisTest
from .inference.hypotheses.score import score_test
from .inference.hypotheses.wald import wald_test
from .inference.intervals.confint import confint
from .inference.intervals.curves import profile, profile_region
from .inference.means.marginal_means import MarginalMeans, marginal_means
from .inference.means.survival import quantiles, survival
from .inference.prediction.effects import marginal_effects
from .inference.prediction.predict import fitted, predict
from .inference.prediction.residuals import residuals
from .inference.prediction.simulation import simulate
from .inference.resampling.bootstrap import Bootstrap, bootstrap
from .inference.resampling.study import Study, simulation_study
from .io.loading import load
from .io.saving import save
from .posterior.compare import compare_posterior
from .posterior.priors.densities import prior_density
from .posterior.result import Comparison, Comparisons
from .posterior.sample import sample
from .posterior.sweep import Sweep, prior_sweep
from .problem.restrictions import AtLeast, AtMost, Equal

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
    "MarginalMeans",
    "ModelError",
    "PpmleError",
    "Ranking",
    "Status",
    "Study",
    "Sweep",
    "VuongTest",
    "anova",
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
    "marginal_means",
    "plot_contour",
    "plot_curve",
    "plot_fitted",
    "plot_forest",
    "plot_likelihood",
    "plot_overlay",
    "plot_residuals",
    "plot_shrinkage",
    "plot_survival",
    "plot_sweep",
    "plot_tests",
    "predict",
    "prior_density",
    "prior_sweep",
    "profile",
    "profile_region",
    "quantiles",
    "rank_distributions",
    "report",
    "residuals",
    "sample",
    "save",
    "score",
    "score_test",
    "scores",
    "simulate",
    "simulated_checks",
    "simulation_study",
    "summary",
    "survival",
    "vuong_test",
    "wald_test",
]
