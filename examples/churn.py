"""Which customers should be offered a discount to stay? From a raw table to a threshold, reasons and a drift check.

The customers are simulated. In the later month, a price rise and a new plan have changed them.
"""

import numpy as np
import polars as pl

import plboost  # noqa: F401  (adds `.boost` to Polars' frames)


def customers(seed: int, n: int, price: float, plans: list[str]) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    plan, months, tickets = rng.choice(plans, n), rng.integers(1, 72, n), rng.poisson(0.7, n)
    bill = rng.normal(price, 15, n)
    odds = np.exp(-2.5 + 1.4 * (plan == "monthly") - months / 25 + tickets * bill / 70)
    columns = {"plan": plan, "months": months, "tickets": tickets, "bill": bill, "age": rng.integers(18, 80, n)}
    return pl.DataFrame(columns | {"left": rng.random(n) < odds / (1 + odds)})


history = customers(0, 30_000, price=60, plans=["monthly", "yearly"])
train, tuning, test = history[:18_000], history[18_000:24_000], history[24_000:]
model = train.boost.fit("left")

# Few customers leave, so the default threshold of 0.5 misses most of them.
# A better one is chosen on some rows, and judged on others.
threshold = tuning.boost.thresholds(model).top_k(1, by="f1")["threshold"].item()
for each in (0.5, threshold):
    scores = test.boost.evaluate(model, ["precision", "recall", "f1"], threshold=each)
    print(f"threshold {each:.2f}:", ", ".join(f"{metric} {value:.2f}" for metric, value in scores.rows()))
print(test.boost.evaluate(model, ["auc", "recall"], by="plan", threshold=threshold))

# What the model relies on, and how two of those features act together.
print(model.permutation_importance(test, "auc"))
joint = model.partial_dependence(test, ["tickets", "bill"], grid=[[0, 1, 3], [40, 80]])
print(joint.pivot("bill", index="tickets"))

# A month later: the customers to call, and the feature that raises each one's risk most.
later = customers(1, 5_000, price=72, plans=["monthly", "yearly", "family"]).drop("left")
to_call = later.boost.predict(model, "proba", name="risk").filter(pl.col("risk") > threshold)
shap = model.predict(to_call, "shap").struct.unnest().drop("(base)")
reasons = pl.Series("reason", shap.columns).gather(shap.select(pl.concat_list(pl.all()).list.arg_max()).to_series())
print(to_call.with_columns(reasons).top_k(5, by="risk"))

# Do these customers still look like the ones that the model learned from? A `psi` above 0.25 says that they do not.
print(model.drift(later))
