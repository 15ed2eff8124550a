"""Says what kind of point a search has reached, for any likelihood.

A new diagnosis is a module here that ``examine`` calls, a row in ``optimize/troubles.py`` and a
wording in ``fitting/explanation/explain.py``.
"""
