"""Fits as netCDF files, which hold nothing that runs."""
