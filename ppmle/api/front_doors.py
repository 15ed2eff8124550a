"""Public names: front_doors."""

from ppmle.frontdoors.density import Density
from ppmle.frontdoors.distribution import fit_distribution
from ppmle.frontdoors.ranking import Ranking, rank_distributions

__all__ = ["Density", "Ranking", "fit_distribution", "rank_distributions"]
