"""Fits as netCDF files: plain numbers and JSON, and nothing that runs when it is read."""
