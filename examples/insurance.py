"""How many claims will a car policy have? Counts with an exposure, and a model that a regulator can accept.

The policies are simulated, so that the model can be compared with the truth.
"""

import numpy as np
import polars as pl

import plboost  # noqa: F401  (adds `.boost` to Polars' frames)

rng, n = np.random.default_rng(0), 100_000
policies = pl.DataFrame(
    {
        "years": rng.uniform(0.05, 1, n),  # how long the policy ran
        "driver_age": rng.integers(18, 85, n),
        "claim_free_years": rng.integers(0, 11, n),
        "horsepower": rng.integers(60, 300, n),
        "region": rng.choice(["city", "suburb", "country"], n),
    }
).with_columns(
    true_rate=0.15
    * pl.col("region").replace_strict({"city": 1.4, "suburb": 1.0, "country": 0.7})
    * 0.92 ** pl.col("claim_free_years")
    * (1 + pl.col("horsepower") / 100 * pl.when(pl.col("driver_age") < 25).then(1.0).otherwise(0.2))
)
policies = policies.with_columns(claims=rng.poisson(policies["true_rate"] * policies["years"]))
train, test = policies[:80_000], policies[80_000:]

model = train.boost.fit(
    "claims",
    objective="poisson",
    exposure="years",
    features=["driver_age", "claim_free_years", "horsepower", "region"],
    # A year without a claim never raises the price, and a stronger engine never lowers it.
    monotone_constraints={"claim_free_years": -1, "horsepower": 1},
    # Only these two act together. Each of the others is a plain factor, the same for everyone.
    interaction_constraints=[["driver_age", "horsepower"]],
    max_depth=3,
)
print(model)
print(test.boost.evaluate(model))
print(test.select(expected_claims=model.expr().sum(), observed_claims=pl.col("claims").sum()))

# The model remembers the exposure. Set it to 1 to get claims per year.
print(
    test.with_columns(years=1.0)
    .group_by("claim_free_years")
    .agg(predicted_rate=model.expr().mean(), true_rate=pl.col("true_rate").mean())
    .sort("claim_free_years")
)
