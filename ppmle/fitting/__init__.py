"""fit(), the Fit that it returns, and the diagnosis of what the search found."""
