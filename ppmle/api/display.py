"""Public names: display."""

__all__: list[str] = []
