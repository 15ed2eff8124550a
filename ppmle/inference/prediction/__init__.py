"""The fitted model at the observed or at new data: means, intervals, draws and effects."""
