"""Choosing the estimator that suits a log, and the columns that it gives."""

import numpy as np

import corlbench as cb
from corlbench_builtin.estimates import doubly_robust
from corlbench_builtin.estimates.estimator import VERSION, Estimator
from corlbench_builtin.estimates.evidence import Evidence, actions_of
from corlbench_builtin.estimates.rollouts import ModelRollouts
from corlbench_builtin.estimates.weighting import importance_sampling


class Scoring:
    version = VERSION

    def __init__(self, evidence: Evidence) -> None:
        kind = doubly_robust.DoublyRobust if doubly_robust.suits(evidence) else ModelRollouts
        self.estimator: Estimator = kind(evidence)

    def columns(self, policy: cb.Policy) -> dict[str, cb.Array]:
        evidence, held = self.estimator.evidence, self.estimator.evidence.held
        columns = self.estimator.columns(policy)
        if held.log_probs is not None:
            chosen = actions_of(policy, held)
            estimates, sizes = np.transpose([importance_sampling(evidence, own) for own in chosen])
            columns |= {"wis": np.where(np.isnan(columns["estimate"]), np.nan, estimates), "ess": sizes}
        return columns
