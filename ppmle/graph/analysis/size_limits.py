"""How large a latent structure may be."""

# Entries of any one pattern or index table, and the side of a matrix that is factored whole.
MOST_ENTRIES = 60_000_000
LARGEST_DENSE = 6_000


class TooDense(Exception):
    """Carries a phrase that gives the size."""


def require_entries(count: float) -> None:
    if count > MOST_ENTRIES:
        raise TooDense(f"it would take {count:,.0f} entries, and the limit is {MOST_ENTRIES:,}")


def require_block(size: int) -> None:
    if size > LARGEST_DENSE:
        raise TooDense(
            f"{size:,} of them are all tied to each other, and the limit is {LARGEST_DENSE:,}"
        )
