import numpy as np
import pandas as pd
import pytest
from scipy import stats

import corlbench as cb
from corlbench.report.analysis.intervals import mean_interval
from corlbench.report.analysis.trust import doubt_about


def test_only_disagreement_about_the_best_policies_fails_a_board():
    assessment = cb.Assessment(logged_return=0, logged_error=0, most_uncertainty=0.1)

    def doubt(*finals):
        return doubt_about(assessment, [pd.DataFrame([final], columns=["estimate", "uncertainty"]) for final in finals])

    assert doubt((9, 0.05), (1, 0.9), (np.nan, 0.9)) == ""
    assert "by 30% of the range" in doubt((9, 0.3), (1, 0.01))


def test_an_error_that_seeds_share_does_not_shrink_with_more_of_them():
    assert mean_interval([5.0] * 100, 1.0) == pytest.approx((5, 5 - 1.96, 5 + 1.96), abs=1e-3)
    # Variances of 1/3 and 2/3 leave 2 / (1/3)² degrees of freedom.
    assert mean_interval([1.0, 2, 3], (2 / 3) ** 0.5)[2] == pytest.approx(2 + stats.t.ppf(0.975, 18))
