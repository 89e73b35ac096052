"""Check that the README's first command shows active forgetting and its cure, on the compiled engine."""

import sys
from pathlib import Path

import pandas as pd

from corlbench.data.behaviour import SHIPPED, BehaviourPolicy

folder = Path(sys.argv[1])
returns = pd.read_csv(folder / "scores.csv").groupby(["algorithm", "strategy", "stage"])["return"].mean()
naive, replay = returns["iql", "naive"], returns["eiql", "replay"]
medium = BehaviourPolicy.load(SHIPPED / "HalfCheetah-v5-medium.safetensors").about["mean_return"]
modes = set(pd.read_csv(folder / "cells.csv")["mode"])

print(f"Engine modes: {', '.join(modes)}")
print(f"iql + naive ends at {naive.iloc[-1]:,.0f} from a peak of {naive.max():,.0f}")
print(f"eiql + replay ends at {replay.iloc[-1]:,.0f}, against the medium policy's {medium:,.0f}")
assert modes == {"compiled"}
assert naive.iloc[-1] < 0.25 * naive.max()
assert replay.iloc[-1] > 0.8 * medium
