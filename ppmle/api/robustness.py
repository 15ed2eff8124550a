"""Public names: model choice, misspecification, prediction and resampling."""

from ppmle.inference.choice.criteria import compare_models
from ppmle.inference.choice.influence import influence
from ppmle.inference.choice.information_matrix import information_matrix_test
from ppmle.inference.choice.vuong import VuongTest, vuong_test
from ppmle.inference.prediction.effects import marginal_effects
from ppmle.inference.prediction.predict import fitted, predict
from ppmle.inference.prediction.residuals import residuals
from ppmle.inference.prediction.simulation import simulate
from ppmle.inference.resampling.bootstrap import Bootstrap, bootstrap
from ppmle.inference.resampling.study import Study, simulation_study

__all__ = [
    "Bootstrap",
    "Study",
    "VuongTest",
    "bootstrap",
    "compare_models",
    "fitted",
    "influence",
    "information_matrix_test",
    "marginal_effects",
    "predict",
    "residuals",
    "simulate",
    "simulation_study",
    "vuong_test",
]
