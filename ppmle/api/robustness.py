"""Public names: robustness."""

from ppmle.inference.prediction.effects import marginal_effects
from ppmle.inference.prediction.predict import fitted, predict
from ppmle.inference.prediction.residuals import residuals
from ppmle.inference.prediction.simulation import simulate
from ppmle.inference.resampling.bootstrap import Bootstrap, bootstrap

__all__ = [
    "Bootstrap",
    "bootstrap",
    "fitted",
    "marginal_effects",
    "predict",
    "residuals",
    "simulate",
]
