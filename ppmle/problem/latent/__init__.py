"""Variables that a likelihood integrates out: their ``detection``, ``interface`` and kinds."""
