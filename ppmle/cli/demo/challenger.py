"""Damage to the space shuttle's O-rings, by the temperature at launch."""

import pandas as pd
import pymc as pm


def build(data: pd.DataFrame) -> pm.Model:
    with pm.Model(coords={"flight": data.index}) as model:
        temperature = pm.Data("temperature", data["temperature"], dims="flight")
        # This prior looks vague, but the intercept is the log odds at 0 °F, far from any flight.
        intercept = pm.Normal("intercept", 0, 5)
        per_degree = pm.Normal("per_degree", 0, 1)
        log_odds = intercept + per_degree * temperature
        pm.Bernoulli("damage", logit_p=log_odds, observed=data["damage"], dims="flight")
        # The coldest launch before Challenger's.
        pm.Deterministic("risk_at_53F", pm.math.sigmoid(intercept + per_degree * 53))
    return model
