"""The script and the data of ``ppmle demo``."""

from pathlib import Path

SCRIPT = Path(__file__).with_name("challenger.py")
DATA = Path(__file__).with_name("challenger.csv")
SHOWN = ["intercept", "per_degree", "risk_at_53F"]
TITLE = "The Challenger O-rings: what did the priors do?"
INTRODUCTION = """\
Challenger was launched at 31 °F. Of 23 earlier shuttle flights, 7 had damaged O-rings.
Did the cold matter? A logistic regression on temperature, with priors that look harmless:

    intercept ~ Normal(0, 5)    per_degree ~ Normal(0, 1)

Data: NASA, in the Report of the Presidential Commission on the Space Shuttle Challenger
Accident (1986). Public domain.
"""
EXPLANATION = """\
Why did a prior on the intercept change the slope? The intercept is the log odds of damage at 0 °F,
far colder than any flight. The data put it near 15, which Normal(0, 5) all but rules out. A line
that starts lower and still passes through the flights has to be flatter. To take that pull away,
centre the temperature or widen the prior.
"""
