"""Public names: posterior."""

__all__: list[str] = []
