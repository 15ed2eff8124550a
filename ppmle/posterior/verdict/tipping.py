"""What a sweep found, in a sentence or two."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppmle.posterior.impact.conclusions import side
from ppmle.posterior.verdict.figures import conclusion_words, with_priors


def tipping_sentences(
    table: pd.DataFrame,
    step: int | None,
    point: float,
    texts: Sequence[str],
    quantity: str,
    name: str,
    null: float,
    noun: str,
) -> str:
    """``texts`` are the prior at the tipping point; or, if there is none, the first and last."""
    known = table.dropna(subset="median")
    if known.empty:
        return "No posterior could be trusted, as the warnings say."
    sides = [side((row.post_lower, row.post_upper), null) for row in table.itertuples()]
    if step is None:
        first, last = (with_priors(known.iloc[k]).text() for k in (0, -1))
        span = f"As the prior on {name} goes from {texts[0]} to {texts[-1]}"
        moves = f"{span if len(known) == len(table) else 'Over the priors that could be tried'}, "
        moves += f"{quantity} goes from {first} to {last}."
        found = {where for where in sides if where is not None}
        if np.isnan(null):
            return moves
        if len(found) > 1:
            return f"The conclusion about {quantity} changes, but where is not known. {moves}"
        return (
            f"The conclusion does not change: {quantity} {conclusion_words(found.pop(), null)} "
            f"throughout. {moves}"
        )
    before, after = sides[step] or 0, sides[step + 1] or 0
    # Between two opposite sides the interval holds the null.
    after = 0 if before * after < 0 else after
    is_rising = table.index[step] < table.index[step + 1]
    below, above = (
        conclusion_words(s, null) for s in ((before, after) if is_rising else (after, before))
    )
    later = {where for where in sides[step + 1 :] if where is not None}
    again = " It changes again further on." if later - {after} else ""
    return (
        f"The conclusion about {quantity} changes at a {noun} of {point:.3g}, where the prior on "
        f"{name} is {texts[0]}: below that it {below}, and above that it {above}.{again}"
    )
