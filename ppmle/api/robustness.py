"""Public names: robustness."""

__all__: list[str] = []
