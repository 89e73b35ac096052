"""Writes the two made-up logs that docs/deploy.md starts from: python examples/make_logs.py"""

from pathlib import Path

import numpy as np
import pandas as pd

PRICES = np.array([10, 15, 20, 25, 30, 35, 40])
WILL_PAY = {"student": 14, "family": 24, "business": 38}


def chance_of_sale(segment, rival_price, price):
    """A rival's price that was not seen counts as 25."""
    limit = pd.Series(segment).map(WILL_PAY).to_numpy() + 0.3 * (np.nan_to_num(rival_price, nan=25) - 25)
    return 1 / (1 + np.exp((price - limit - 3) / 3))


def pricing(random, rows=6000):
    """The shop mostly asks 25, and tries the other prices at random."""
    chances = np.where(PRICES == 25, 0.4, 0.1)
    segment, choice = random.choice(list(WILL_PAY), rows), random.choice(len(PRICES), rows, p=chances)
    rival_price = np.where(random.random(rows) < 0.15, np.nan, random.uniform(15, 35, rows).round(1))
    sold = random.random(rows) < chance_of_sale(segment, rival_price, PRICES[choice])
    days = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.sort(random.integers(90, size=rows)), "D")
    columns = {"Date": days, "Segment": segment, "Rival price": rival_price, "Price": PRICES[choice]}
    return pd.DataFrame(columns | {"Propensity": chances[choice], "Revenue": sold * PRICES[choice]})


def warm(room, outside, heater):
    """Ten minutes of a room: its next temperature, and the comfort less the cost of heating."""
    following = room + 0.03 * (outside - room) + 0.9 * heater
    return following, -abs(following - 21) - 0.2 * heater


def heating(random, rows=6048):
    """A careless thermostat that aims too low. The outside sensor drops a reading now and then."""
    times = pd.date_range("2026-01-05", periods=rows, freq="10min")
    outside, room, lines = 6 + 4 * np.sin(2 * np.pi * np.arange(rows) / 144), 18.0, []
    for time, weather in zip(times, outside, strict=True):
        heater = room < 19.5 if random.random() < 0.4 else random.random() < 0.5
        following, comfort = warm(room, weather, heater)
        reading = round(weather, 1) if random.random() > 0.03 else np.nan
        lines.append((time, round(room, 2), reading, "on" if heater else "off", round(comfort, 2)))
        room = following + random.normal(0, 0.05)
    return pd.DataFrame(lines, columns=["time", "room", "outside", "heater", "comfort"])


if __name__ == "__main__":
    here, random = Path(__file__).parent, np.random.default_rng(0)
    pricing(random).to_csv(here / "pricing.csv", index=False)
    heating(random).to_csv(here / "heating.csv", index=False, date_format="%Y-%m-%d %H:%M")
