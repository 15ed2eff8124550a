"""Covariances of the estimates, each from the observed information and the score's variance."""

from ppmle.fitting.covariance.kinds import KINDS, covariance_root, score_variance

__all__ = ["KINDS", "covariance_root", "score_variance"]
