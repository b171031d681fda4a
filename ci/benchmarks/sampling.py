"""The time that sampling saves on the dense workload: 1M rows of 28 features, 100 rounds, depth 6."""

import argparse
import timeit
from functools import partial
from typing import Any

from workloads import dense

import plboost

SETTINGS: list[dict[str, Any]] = [
    {},
    {"subsample": 0.5},
    {"subsample": 0.5, "sampling_method": "gradient_based"},
    {"colsample_bytree": 0.5},
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the rows")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    fit, times = partial(plboost.fit, dense(arguments.scale).train, "y", progress=False), []
    print("| Options | Fit (s) | Of no sampling |\n| --- | ---: | ---: |")
    for options in SETTINGS:
        fit(n_estimators=2, **options)
        times.append(
            min(timeit.repeat(partial(fit, n_estimators=100, **options), number=1, repeat=arguments.repeats))
        )
        named = ", ".join(f"`{name}={value!r}`" for name, value in options.items()) or "none"
        print(f"| {named} | {times[-1]:.2f} | {times[-1] / times[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
