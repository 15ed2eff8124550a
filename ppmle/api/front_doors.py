"""Public names: front_doors."""

__all__: list[str] = []
