import attrs
from torch import Tensor

import corlbench as cb


@attrs.frozen(kw_only=True)
class BC(cb.Algorithm):
    """Behaviour cloning: the squared error of a tanh actor, or the cross-entropy of discrete actions."""

    discrete_actions = True

    def parts(self, spec: cb.Spec) -> dict[str, cb.Part]:
        actor = cb.CategoricalActor if spec.discrete else cb.DeterministicActor
        return {"actor": cb.Part("actor", actor(spec, self.hidden))}

    def schedule(self) -> cb.Schedule:
        return (cb.Fit("actor", self.loss),)

    def loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        output = nets.actor(batch.observation)
        if isinstance(output, cb.Categorical):
            return -output.log_prob(batch.action)
        return (output - batch.action).square().mean(-1)
