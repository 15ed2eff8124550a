"""The tolerances that several modules share. None depends on the units of data or parameters."""

# Differences in log-likelihood, from the largest to the smallest.
# A fall that is beyond doubt, though a point so near the top is still on the same ridge.
NEAR_TOP_LOGLIK = 1e-2
# Too little to move a test or an interval, and above the noise of a solver inside a black box.
NEGLIGIBLE_LOGLIK = 1e-3
TIED_LOGLIK = 1e-4  # A gain not worth another search. Maxima this close count as equally high.
SEARCH_ERROR_LOGLIK = 1e-6  # What two full searches for the same maximum may differ by.
LEVEL_LOGLIK = 1e-8  # No change at all, but for the rounding of a sum over many rows.
ROUNDING_LOGLIK = 1e-9  # A gain that rounding alone can make, and so no reason to prefer a point.

# A change must be this many times the measured rounding error of the likelihood to be believed.
NOISE_MULTIPLE = 20

# Distances from a maximum, in standard errors. The first leaves a gain below the searches' own
# error. The second tells one maximum from another.
NEAR_TOP_DISTANCE, SCREENING_DISTANCE = 1e-3, 1e-4

CANCELLED = 1e-9  # A sum this small beside its terms is zero but for rounding.
# On a unit diagonal, an eigenvalue must be below this to be negative beyond rounding.
NEGATIVE_EIGENVALUE = -1e-9
# A number whose products are about to overflow, and one that stands in for an exact zero.
HUGE, TINY = 1e100, 1e-300
