"""Says what kind of point a search has reached, for any likelihood."""
