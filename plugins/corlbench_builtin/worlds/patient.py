"""A day of a type 1 diabetic under meal boluses: the UVA/Padova model, with the parameters published in simglucose."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import corlbench as cb

MINUTES, INTERVAL, GRAMS_PER_MINUTE = 1440, 3, 5.0
# fmt: off
PARAMETERS = np.array([  # adolescents 3 and 8, in the order that `slopes` unpacks
    [44.791, .046752, .046773, .0066262, .56424, .14423, .034438, 101.28, .060762, 2.848, 216.57, .10004, .080467,
     .065784, .10962, .41465, .16586, .16443, .0094229, 6.5888, .0060918, .017571, .0149, .1059, .003, .0148, 2.2382],
    [41.218, .031127, .051587, .0085102, .68583, .13088, .057049, 82.914, .050245, 14.202, 216.9, .033578, .2045,
     .024807, .20978, .28609, .11444, .31467, .015816, 4.3257, .0038941, .0045499, .0174, .0804, .0035, .0149, 1.8284],
])
INITIAL_STATES = np.array([
    [0, 0, 0, 326.55, 383.37, 3.4879, 0, 101.28, 101.28, 5.2774, 80.797, 81.343, 326.55],
    [0, 0, 0, 263.84, 33.927, 4.7302, 0, 82.914, 82.914, 2.5803, 64.748, 75.612, 263.84],
])
# fmt: on
_IS_HELD_AT_ZERO = np.isin(range(INITIAL_STATES.shape[1]), (3, 4, 5, 9, 10, 11, 12))


def slopes(x: cb.Array, p: cb.Array, food: float, insulin: float, meal: float, out: cb.Array) -> None:
    """dx/dt for food in g/min and insulin in U/min. `meal` is the size in mg of the latest meal so far."""
    weight, kabs, kmax, kmin, b, d, vi, ib, vmx = p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8]
    vm0, km0, k1, k2, p2u, m1, m2, m4, m30 = p[9], p[10], p[11], p[12], p[13], p[14], p[15], p[16], p[17]
    ki, kp1, kp2, kp3, kd, ksc, ka1, ka2 = p[18], p[19], p[20], p[21], p[22], p[23], p[24], p[25]
    emptying = kmax
    if meal > 0:
        full = (x[0] + x[1]) / meal
        # The model's two tanh, as logistic functions, since exp is quicker.
        rise, fall = math.exp(5 / (1 - b) * (b - full)), math.exp(5 / d * (full - d))
        emptying = kmin + (kmax - kmin) * (1 / (1 + rise) + 1 / (1 + fall))
    production, excretion = max(kp1 - kp2 * x[3] - kp3 * x[8], 0.0), 0.0005 * max(x[3] - 339, 0.0)
    out[0] = 1000 * food - kmax * x[0]  # stomach, solid
    out[1] = kmax * x[0] - emptying * x[1]  # stomach, liquid
    out[2] = emptying * x[1] - kabs * x[2]  # gut
    out[3] = production + 0.9 * kabs * x[2] / weight - 1 - excretion - k1 * x[3] + k2 * x[4]  # plasma glucose
    out[4] = k1 * x[3] - k2 * x[4] - (vm0 + vmx * x[6]) * x[4] / (km0 + x[4])  # tissue glucose
    out[5] = m1 * x[9] + ka1 * x[10] + ka2 * x[11] - (m2 + m4) * x[5]  # plasma insulin
    out[6] = p2u * (x[5] / vi - ib - x[6])  # insulin's action on uptake
    out[7] = ki * (x[5] / vi - x[7])  # and, in two delays, on production
    out[8] = ki * (x[7] - x[8])
    out[9] = m2 * x[5] - (m1 + m30) * x[9]  # liver insulin
    out[10] = 6000 * insulin / weight - (ka1 + kd) * x[10]  # insulin under the skin, in two forms
    out[11] = kd * x[10] - ka2 * x[11]
    out[12] = ksc * (x[3] - x[12])  # glucose under the skin
    for i in range(len(_IS_HELD_AT_ZERO)):  # a loop over a constant array unrolls, and one over a tuple does not
        if _IS_HELD_AT_ZERO[i] and x[i] < 0:
            out[i] = 0


def _day(p: cb.Array, start: cb.Array, meals: cb.Array, noise: cb.Array, ratio: float, factor: float) -> cb.Array:
    x, trial, k = start.copy(), start.copy(), np.empty((4, len(start)))
    log = np.empty((3, MINUTES))
    planned = food = meal = insulin = reading = mean_reading = mean_announced = 0.0
    for minute in range(MINUTES):
        if minute % INTERVAL == 0:
            dose = mean_announced / ratio + (mean_reading > 150) * (mean_reading - 140) / factor
            insulin = min(dose / INTERVAL, 30.0) if mean_announced > 0 else 0.0
            mean_reading = mean_announced = 0.0
        planned += meals[minute]
        if planned > 0 and food == 0:  # a meal begins on top of what the stomach holds
            meal = x[0] + x[1]
        food = min(planned, GRAMS_PER_MINUTE)
        planned, meal = planned - food, meal + 1000 * food
        for stage, reach in enumerate((0.0, 0.5, 0.5, 1.0)):  # a classical Runge–Kutta step of one minute
            for i in range(len(x)):
                trial[i] = x[i] + reach * k[stage - 1, i] if stage else x[i]
            slopes(trial, p, food, insulin, meal, k[stage])
        for i in range(len(x)):
            x[i] += (k[0, i] + 2 * k[1, i] + 2 * k[2, i] + k[3, i]) / 6
        glucose = x[12] / p[26]
        if minute == 0 or (minute + 1) % INTERVAL == 0:
            reading = min(max(glucose + noise[(minute + 1) // INTERVAL], 39.0), 600.0)
        mean_reading += reading / INTERVAL
        mean_announced += meals[minute] / INTERVAL
        log[0, minute], log[1, minute], log[2, minute] = glucose, reading, insulin
    return log


@functools.cache
def simulator() -> Callable[[cb.Array, cb.Array, cb.Array, cb.Array, float, float], cb.Array]:
    """A function from parameters, a state, grams announced by minute, sensor noise by interval, CR and CF
    to rows of glucose, sensor readings and insulin by minute. It is compiled on first use.
    """
    import numba
    from numba.extending import register_jitable

    options: dict[str, Any] = {"error_model": "numpy", "fastmath": {"arcp", "contract"}}
    register_jitable(forceinline=True, **options)(slopes)
    return numba.njit(**options)(_day)
