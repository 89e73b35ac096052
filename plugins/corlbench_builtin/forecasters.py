"""Forecasters: least squares on a basis of time, exponential weights, and autoregression."""

import abc
import math
from collections.abc import Callable, Iterator

import attrs
import numpy as np
import torch
from torch import Tensor

import corlbench as cb

RIDGE = 1e-10
"""Relative to the total confidence. It keeps a regression solvable when all but a few ratios vanish."""


class Regression(cb.Forecaster):
    """Weighted least squares: ζ = φ̄(ΦᵀΛΦ)⁻¹ΦᵀΛ, where φ̄ is the mean basis row of the future."""

    @abc.abstractmethod
    def basis(self, times: Tensor) -> Tensor:
        """Φ [times, unknowns], with the simplest functions first."""

    def design(self, past: Tensor, future: Tensor) -> tuple[Tensor, Tensor]:
        """Φ and φ̄, with no more functions than there are observations."""
        return self.basis(past)[:, : len(past)], self.basis(future)[:, : len(past)].mean(0)

    def at(self, past: Tensor, future: Tensor) -> cb.Weigh:
        basis, target = self.design(past, future)
        products = _products(basis)

        def weigh(confidence: Tensor) -> Tensor:
            gram = (confidence @ products).unflatten(-1, (len(target), -1))
            return confidence * (torch.linalg.inv_ex(gram).inverse @ target @ basis.T)

        return weigh

    def slopes(self, past: Tensor, future: Tensor, values: Tensor) -> Callable[[Tensor], Tensor]:
        """φ̄(ΦᵀΛΦ)⁻¹φ_i times the i-th residual. NumPy has a fifth of torch's overhead on arrays this small."""
        basis, target = self.design(past, future)
        products, rows, future_row, y = _products(basis), basis.T.contiguous().numpy(), target.numpy(), values.numpy()

        def slopes(confidence: Tensor) -> Tensor:
            gram = (confidence @ products).view(len(y), len(rows), -1)
            inverse = torch.linalg.inv_ex(gram).inverse.numpy()
            fit = (inverse @ ((confidence.numpy() * y) @ rows.T)[..., None])[..., 0]
            return torch.from_numpy((inverse @ future_row @ rows) * (y - fit @ rows))

        return slopes


def _products(basis: Tensor) -> Tensor:
    """ΦᵀΛΦ is linear in the confidences, so for all seeds it is one product with these.

    It is inverted with `inv_ex`, which never raises: one seed cannot stop the rest.
    """
    return (basis[:, :, None] * basis[:, None] + RIDGE * torch.eye(basis.shape[1])).flatten(1).T.contiguous().T


@attrs.frozen(kw_only=True)
class Fourier(Regression):
    """Least squares on cos(πnx) for n from 0 to terms − 1."""

    terms: int = attrs.field(default=5, validator=cb.between(1, 100))

    @property
    def unknowns(self) -> int:
        return self.terms

    def basis(self, times: Tensor) -> Tensor:
        return (math.pi * times[:, None] * torch.arange(self.terms)).cos()


@attrs.frozen(kw_only=True)
class Polynomial(Regression):
    """Least squares on the powers of time from 0 to terms − 1."""

    terms: int = attrs.field(default=3, validator=cb.between(1, 20))

    @property
    def unknowns(self) -> int:
        return self.terms

    def basis(self, times: Tensor) -> Tensor:
        # Legendre's polynomials give the same fit as plain powers, without their ill-conditioning.
        return torch.special.legendre_polynomial_p(2 * times[:, None] - 1, torch.arange(self.terms))


@attrs.frozen
class Linear(Polynomial):
    """Least squares on a straight line."""

    terms: int = attrs.field(default=2, init=False)


@attrs.frozen
class Constant(Polynomial):
    """The plain mean, which assumes that nothing drifts."""

    terms: int = attrs.field(default=1, init=False)


@attrs.frozen(kw_only=True)
class Exponential(cb.Forecaster):
    """A mean that favours the recent: each observation counts `decay` times as much as the next."""

    decay: float = attrs.field(default=0.9, validator=cb.between(0, 1, exclusive=True))

    def at(self, past: Tensor, future: Tensor) -> cb.Weigh:
        log_recency = torch.arange(len(past) - 1, -1, -1, dtype=past.dtype) * math.log(self.decay)
        return lambda confidence: (log_recency + confidence.clamp(min=1e-300).log()).softmax(-1)


@attrs.frozen(kw_only=True)
class Autoregressive(cb.Forecaster):
    """The weights on the latest few observations that have forecast best so far. With one series, the latest alone."""

    lags: int = attrs.field(default=6, validator=cb.between(1, 50))

    def at(self, past: Tensor, future: Tensor) -> cb.Weigh:
        is_latest = torch.arange(len(past)) == len(past) - 1
        return lambda confidence: 0 * confidence + is_latest

    def weights_for(self, numbers: cb.Array, elapsed: int, series: Tensor) -> Tensor:
        """Errors are from times that had no part in the fit. A later rule is taken only for a clear gain."""
        unbroken = int((numbers == np.arange(elapsed - len(numbers), elapsed)).sum())
        lowest, weights = min((_smoothing(series, decay) for decay in (1, 0.5, 0)), key=lambda fitted: fitted[0])
        for error, margin, latest in self._recurrences(series[len(series) - unbroken :]):
            if error < margin * lowest:
                lowest, weights = error, torch.cat([latest.new_zeros(len(numbers) - len(latest)), latest])
        return weights

    def _recurrences(self, series: Tensor) -> Iterator[tuple[float, float, Tensor]]:
        """For each rule: its error, the share of the lowest so far that this must stay under, and its weights.

        A line and a repeat need no fit, so one observation can check them. They must then be far better.
        """
        repeats = ((0.1, [1.0] + [0.0] * (period - 1)) for period in range(2, self.lags + 1))
        for margin, fixed in [(0.4, [-1.0, 2.0]), *repeats]:
            if len(fixed) <= min(self.lags, len(series) - 1):
                windows, weights = series.unfold(0, len(fixed) + 1, 1), series.new_tensor(fixed)
                yield (windows[..., :-1] @ weights - windows[..., -1]).square().mean().item(), margin, weights
        for lags in range(2, min(self.lags, len(series) - 2) + 1):
            error, weights = _autoregression(series, lags)
            yield error, 0.8, weights


def _smoothing(series: Tensor, decay: float) -> tuple[float, Tensor]:
    """The mean squared error of forecasting by exponential weights, and those weights."""
    times = torch.arange(len(series), dtype=series.dtype)
    weights = (decay ** (times[:, None] - times).abs()).tril()
    weights /= weights.sum(1, keepdim=True)
    return (weights[:-1] @ series - series[1:]).square().mean().nan_to_num().item(), weights[-1]


def _autoregression(series: Tensor, lags: int) -> tuple[float, Tensor]:
    """The same for weights that sum to 1, by regressing each step on how the earlier values differ from the last."""
    windows = series.unfold(0, lags + 1, 1)
    windows = windows - windows[..., -2:-1]
    earlier, steps = windows[..., :-2], windows[..., -1:]
    grams, moments = earlier.mT @ earlier, earlier.mT @ steps
    ridge = (1e-4 * steps.square().sum() / len(steps) + RIDGE) * torch.eye(lags - 1)
    without_each = torch.linalg.solve(grams.sum(0) - grams + ridge, moments.sum(0) - moments)
    weights = torch.linalg.solve(grams.sum(0) + ridge, moments.sum(0))[:, 0]
    return (earlier @ without_each - steps).square().mean().item(), torch.cat([weights, 1 - weights.sum()[None]])


@cb.hookimpl
def corlbench_forecasters() -> dict[str, type[cb.Forecaster]]:
    return {
        "constant": Constant,
        "linear": Linear,
        "polynomial": Polynomial,
        "fourier": Fourier,
        "exponential": Exponential,
        "autoregressive": Autoregressive,
    }
