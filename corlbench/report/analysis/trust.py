"""Whether a board's estimates are good enough to rank by."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from corlbench.core.stream import Assessment

_CONTENDERS = 0.25
"""The share of the policies, from the best down, whose order matters."""


def doubt_about(assessment: Assessment, cells: Iterable[pd.DataFrame]) -> str:
    """Why not, given the records of each of the board's cells. Empty if they are."""
    if assessment.doubt or assessment.most_uncertainty is None:
        return assessment.doubt
    finals = np.array([records[["estimate", "uncertainty"]].to_numpy()[-1] for records in cells]).reshape(-1, 2)
    finals = finals[np.isfinite(finals[:, 0])]
    if not len(finals):
        return ""
    contenders = finals[np.argsort(-finals[:, 0])[: int(np.ceil(_CONTENDERS * len(finals)))]]
    uncertainty = np.sqrt(np.square(contenders[:, 1]).mean())
    if uncertainty <= assessment.most_uncertainty:
        return ""
    return (
        f"the models disagree about the best policies by {uncertainty:.0%} of the range of returns, "
        f"and {assessment.most_uncertainty:.0%} is the limit"
    )
