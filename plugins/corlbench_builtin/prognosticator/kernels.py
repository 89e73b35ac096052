"""The inner loops of a gradient step, compiled: a network with one tanh layer, a softmax and a Gaussian.

In torch each operation is a pass over all stored steps, which memory bandwidth bounds. Here a block of rows
goes through all the operations in cache.
"""

from typing import Any

import numba
import numpy as np

import corlbench as cb

_BLOCK = 256
_ONE, _HALF = np.float32(1), np.float32(0.5)
_TANH_ABOVE = np.array([1, 2145, 675675, 64324260, 1964187225, 13749310575], np.float32)
_TANH_BELOW = np.array([66, 45045, 7567560, 413513100, 6547290750, 13749310575], np.float32)
_TANH_FLAT = np.float32(7.3)
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy"}
_compiled, _inlined = numba.njit(cache=True, **_OPTIONS), numba.njit(forceinline=True, **_OPTIONS)


@_compiled
def network(weights: cb.Array, inputs: cb.Array, width: int, outputs: int) -> tuple[cb.Array, cb.Array]:
    """From weights [seeds, count] and inputs [seeds, features, rows] to the outputs and the hidden activations."""
    seeds, features, count = inputs.shape
    result = np.empty((seeds, outputs, count), np.float32)
    hidden = np.empty((seeds, -(-count // _BLOCK), width, _BLOCK), np.float32)
    for seed in range(seeds):
        w1, b1, w2, b2 = _layers(weights[seed], features, width, outputs)
        for start in range(0, count, _BLOCK):
            rows, units = min(_BLOCK, count - start), hidden[seed, start // _BLOCK]
            for j in range(width):
                unit = units[j]
                _affine(w1[j], b1[j], inputs[seed], start, rows, unit)
                for r in range(rows):
                    unit[r] = _tanh(unit[r])
            for a in range(outputs):
                _affine(w2[a], b2[a], units, 0, rows, result[seed, a, start:])
    return result, hidden


@_compiled
def network_gradient(weights: cb.Array, inputs: cb.Array, hidden: cb.Array, of_outputs: cb.Array) -> cb.Array:
    (seeds, features, count), width, outputs = inputs.shape, hidden.shape[2], of_outputs.shape[1]
    gradient, ones, of_unit = np.zeros_like(weights), np.ones(_BLOCK, np.float32), np.empty(_BLOCK, np.float32)
    for seed in range(seeds):
        outgoing = _layers(weights[seed], features, width, outputs)[2].T.copy()
        w1, b1, w2, b2 = _layers(gradient[seed], features, width, outputs)
        for start in range(0, count, _BLOCK):
            rows = min(_BLOCK, count - start)
            for a in range(outputs):
                b2[a] += _dot(of_outputs[seed, a, start:], ones, rows)
            for j in range(width):
                unit = hidden[seed, start // _BLOCK, j]
                for a in range(outputs):
                    w2[a, j] += _dot(of_outputs[seed, a, start:], unit, rows)
                _affine(outgoing[j], np.float32(0), of_outputs[seed], start, rows, of_unit)
                for r in range(rows):
                    of_unit[r] *= _ONE - unit[r] * unit[r]
                b1[j] += _dot(of_unit, ones, rows)
                for i in range(features):
                    w1[j, i] += _dot(of_unit, inputs[seed, i, start:], rows)
    return gradient


@_compiled
def softmax(logits: cb.Array, cells: cb.Array) -> tuple[cb.Array, cb.Array]:
    """Turn logits [seeds, actions, rows] into log-probabilities in place. Return those at the flat positions
    `cells` [seeds, steps], and all the probabilities.
    """
    picked, chances = np.empty(cells.shape, np.float32), np.empty_like(logits)
    for seed in range(len(logits)):
        table = logits[seed]
        top, total = table[0].copy(), np.zeros_like(table[0])
        for a in range(1, len(table)):
            for r in range(len(top)):
                top[r] = max(top[r], table[a, r])
        for a in range(len(table)):
            for r in range(len(top)):
                chances[seed, a, r] = _exp(table[a, r] - top[r])
                total[r] += chances[seed, a, r]
        for r in range(len(top)):
            top[r], total[r] = top[r] + _log(total[r]), _ONE / total[r]
        for a in range(len(table)):
            for r in range(len(top)):
                table[a, r] -= top[r]
                chances[seed, a, r] *= total[r]
        flat = table.reshape(-1)
        for step in range(cells.shape[1]):
            picked[seed, step] = flat[cells[seed, step]]
    return picked, chances


@_compiled
def softmax_gradient(
    log_chances: cb.Array, chances: cb.Array, cells: cb.Array, of_picked: cb.Array, of_entropy: cb.Array
) -> cb.Array:
    """The derivative in the logits, from those in each picked log-probability and in each row's entropy."""
    result = np.zeros_like(chances)
    for seed in range(len(result)):
        table = result[seed]
        flat, total = table.reshape(-1), np.zeros_like(table[0])
        for step in range(cells.shape[1]):
            flat[cells[seed, step]] += of_picked[seed, step]
        for a in range(len(table)):
            for r in range(len(total)):
                table[a, r] -= of_entropy[seed, r] * chances[seed, a, r] * log_chances[seed, a, r]
                total[r] += table[a, r]
        for a in range(len(table)):
            for r in range(len(total)):
                table[a, r] -= chances[seed, a, r] * total[r]
    return result


@_compiled
def draw(log_chances: cb.Array, uniform: cb.Array) -> tuple[cb.Array, cb.Array]:
    """From log-probabilities [seeds, actions, rows] and a uniform number [seeds, rows, 1] for each row, to the action
    in whose share of 0 to 1 that number lies, and its log-probability.
    """
    seeds, actions, rows = log_chances.shape
    chosen, picked = np.empty((seeds, rows), np.int64), np.empty((seeds, rows), np.float32)
    for seed, row in np.ndindex(seeds, rows):
        action, total = 0, np.exp(log_chances[seed, 0, row])
        while action < actions - 1 and total <= uniform[seed, row, 0]:
            action += 1
            total += np.exp(log_chances[seed, action, row])
        chosen[seed, row], picked[seed, row] = action, log_chances[seed, action, row]
    return chosen, picked


@_compiled
def gaps(actions: cb.Array, means: cb.Array, rows: cb.Array) -> cb.Array:
    """Actions [seeds, actions, steps] less the means [seeds, actions, rows] at each step's row."""
    result = np.empty_like(actions)
    for seed, a in np.ndindex(actions.shape[:2]):
        for step in range(rows.shape[1]):
            result[seed, a, step] = actions[seed, a, step] - means[seed, a, rows[seed, step]]
    return result


@_compiled
def totals_by_row(values: cb.Array, factors: cb.Array, rows: cb.Array, count: int) -> cb.Array:
    """The sums of values [seeds, actions, steps] times factors [seeds, steps] over the steps of each row."""
    result = np.zeros((*values.shape[:2], count), np.float32)
    for seed in range(len(values)):
        for step in range(rows.shape[1]):
            for a in range(values.shape[1]):
                result[seed, a, rows[seed, step]] += values[seed, a, step] * factors[seed, step]
    return result


@_compiled
def _layers(weights: cb.Array, features: int, width: int, outputs: int) -> tuple[cb.Array, ...]:
    first, second = features * width, (features + 1) * width
    last = second + outputs * width
    return (
        weights[:first].reshape(width, features),
        weights[first:second],
        weights[second:last].reshape(outputs, width),
        weights[last:],
    )


@_inlined
def _exp(x: Any) -> Any:
    """For x ≤ 0, to a few parts in a million. Unlike the C library's, it vectorises."""
    x = max(x, np.float32(-80)) * np.float32(1.4426950408889634)
    whole = np.floor(x + _HALF)
    r = (x - whole) * np.float32(0.6931471805599453)
    series = np.float32(1 / 24) + r * (np.float32(1 / 120) + r * np.float32(1 / 720))
    series = _ONE + r * (_ONE + r * (_HALF + r * (np.float32(1 / 6) + r * series)))
    return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@_inlined
def _log(x: Any) -> Any:
    """For x ≥ 1, likewise."""
    exponent = np.int32((np.float32(x * np.float32(1.4142135)).view(np.int32) >> 23) - 127)
    mantissa = x * np.int32((127 - exponent) << 23).view(np.float32)
    s = (mantissa - _ONE) / (mantissa + _ONE)
    series = _ONE + s * s * (np.float32(1 / 3) + s * s * (np.float32(1 / 5) + s * s * np.float32(1 / 7)))
    return np.float32(exponent) * np.float32(0.6931471805599453) + (s + s) * series


@_inlined
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction to eleven terms, within a part in a million. It is twice as fast as by `_exp`."""
    x = min(max(x, -_TANH_FLAT), _TANH_FLAT)
    square, above, below = x * x, _TANH_ABOVE[0], _TANH_BELOW[0]
    for power in range(1, len(_TANH_ABOVE)):
        above, below = above * square + _TANH_ABOVE[power], below * square + _TANH_BELOW[power]
    return x * above / below


@_inlined
def _affine(weight: cb.Array, bias: Any, x: cb.Array, start: int, rows: int, out: cb.Array) -> None:
    """out = bias + weight·x[:, start : start + rows], four features a pass where there are that many."""
    for r in range(rows):
        out[r] = bias
    quads = len(weight) - len(weight) % 4
    for i in range(0, quads, 4):
        a, b, c, d = x[i, start:], x[i + 1, start:], x[i + 2, start:], x[i + 3, start:]
        wa, wb, wc, wd = weight[i], weight[i + 1], weight[i + 2], weight[i + 3]
        for r in range(rows):
            out[r] += wa * a[r] + wb * b[r] + wc * c[r] + wd * d[r]
    for i in range(quads, len(weight)):
        a, wa = x[i, start:], weight[i]
        for r in range(rows):
            out[r] += wa * a[r]


@_inlined
def _dot(a: cb.Array, b: cb.Array, rows: int) -> Any:
    total = np.float32(0)
    for r in range(rows):
        total += a[r] * b[r]
    return total
