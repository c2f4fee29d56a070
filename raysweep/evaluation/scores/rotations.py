"""The score of Hendrycks et al. (2019), from a rotation head."""

from torch import Tensor

from raysweep.evaluation.scores.logits import Kl
from raysweep.models.network import Network
from raysweep.tasks.rotation import Rotation, four_turns


class Rotations(Kl):
    """`kl` minus the rotation head's mean cross-entropy over the four turns."""

    name = "rotations"
    needs_task = Rotation.name

    def score_images(
        self, network: Network, images: Tensor, features: Tensor, logits: Tensor
    ) -> Tensor:
        turned, turns = four_turns(images)
        guesses = network.heads[Rotation.name](network.classify(turned)[0]).double()
        losses = -guesses.log_softmax(dim=1).gather(1, turns[:, None])
        return self.score(features, logits) - losses.view(4, -1).mean(dim=0)
