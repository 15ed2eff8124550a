"""The values that each parameter can take, and coordinates in which they form a box."""
