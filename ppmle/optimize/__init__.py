"""Searches on plain arrays. Nothing here knows of PyMC.

A caller describes its problem as an ``Objective``, and gets a ``Solution`` from ``solve`` (a cold
start), ``refit`` (a warm one) or ``profile`` (many warm ones). The folders are their insides.
"""
