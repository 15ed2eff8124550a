"""Public names: intervals."""

__all__: list[str] = []
