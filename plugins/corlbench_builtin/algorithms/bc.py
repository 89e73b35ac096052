import attrs
from torch import Tensor

import corlbench as cb


@attrs.frozen(kw_only=True)
class BC(cb.Algorithm):
    """Behaviour cloning: the squared error of a tanh actor."""

    def parts(self, spec: cb.Spec) -> dict[str, cb.Part]:
        return {"actor": cb.Part("actor", cb.DeterministicActor(spec, self.hidden))}

    def schedule(self) -> cb.Schedule:
        return (cb.Fit("actor", self.loss),)

    def loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        return (nets.actor(batch.observation) - batch.action).square().mean(-1)
