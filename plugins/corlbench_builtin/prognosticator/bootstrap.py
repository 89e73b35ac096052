"""The wild bootstrap of a least-squares forecast: flip the residuals' signs at random, and refit."""

import torch
from torch import Tensor


class WildBootstrap:
    """For estimates Y [seeds, K], a basis Φ [K, d], the future's row φ̄ and signs [K, resamples].

    A refit is linear in the flipped residuals, so all resamples of all seeds are a few matrix products.
    """

    def __init__(self, basis: Tensor, target: Tensor, signs: Tensor) -> None:
        self._basis, self._signs = basis, signs
        self._fit = torch.linalg.pinv(basis)
        self._weights = target @ self._fit

    def quantile_weights(self, estimates: Tensor, level: float) -> Tensor:
        """The percentile bound is Σ w·Y for these w, which belong to the resample that lies at the quantile."""
        shifts = (self._residuals(estimates) * self._weights) @ self._signs
        selected = shifts.kthvalue(max(1, int(level * shifts.shape[1])), 1).indices
        return self._weights + self._residuals(self._signs.T[selected] * self._weights)

    def interval(self, estimates: Tensor, level: float) -> tuple[Tensor, Tensor]:
        """The bootstrap-t interval, with `level`/2 beyond each end."""
        residuals, squares = self._residuals(estimates), self._weights.square()
        variance = residuals.square() @ squares
        shifts = (residuals * self._weights) @ self._signs
        refits = (residuals[:, None] * self._fit) @ self._signs
        # s*² = Σ ζ²(σe − Φβ*)², multiplied out.
        scaled = self._basis.T * squares
        cross = (residuals[:, None] * scaled) @ self._signs
        variances = variance[:, None] + (refits * (scaled @ self._basis @ refits - 2 * cross)).sum(1)
        t = shifts / variances.clamp(min=1e-300).sqrt()
        low, high = t.quantile(t.new_tensor([level / 2, 1 - level / 2]), 1)
        forecast, error = estimates @ self._weights, variance.sqrt()
        return forecast - error * high, forecast - error * low

    def _residuals(self, estimates: Tensor) -> Tensor:
        return estimates - estimates @ self._fit.T @ self._basis.T
