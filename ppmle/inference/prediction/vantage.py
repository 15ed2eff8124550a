"""A fit as a point of its whole graph, with the uncertainty of that point."""

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.fitting.quantities import Estimates, Quantity, estimates
from ppmle.fitting.replication import latent_names
from ppmle.fitting.result import Fit


class Vantage:
    def __init__(self, fit: Fit) -> None:
        self._problem, self._solution = fit.engine("Prediction")
        if latent_names(self._problem):
            raise ModelError("Prediction is not available with random effects.")
        self.point, self.root = self._solution.point, self._solution.root

    def loglik(self, point: Vector) -> float:
        return self._problem.likelihood.value(point)

    def estimates(self, quantity: Quantity) -> Estimates:
        return estimates(quantity, self._problem, self._solution)
