"""The parts of a search that starts near a known maximum."""
