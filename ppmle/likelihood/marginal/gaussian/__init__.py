"""Linear mixed models, whose joint log density is a sum of squares."""
