"""Variables that a likelihood integrates out.

``interface`` says what the layers above may ask about them, and ``conditional`` builds on that
alone. The other modules implement it for random effects.
"""
