"""Small-sample corrections: unbiased variances, and the degrees of freedom that go with them."""
