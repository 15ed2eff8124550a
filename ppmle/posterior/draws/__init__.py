"""Reads a posterior's draws, and checks whether they can be trusted."""
