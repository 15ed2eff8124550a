"""Public names: hierarchy."""

__all__: list[str] = []
