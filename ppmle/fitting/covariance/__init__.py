"""Covariances of the estimates, each from the observed information and the score's variance."""

from ppmle.fitting.covariance.kinds import KINDS, covariance_of, score_variance, why_no_error

__all__ = ["KINDS", "covariance_of", "score_variance", "why_no_error"]
