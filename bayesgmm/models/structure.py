"""The frozen parts of a growth mixture with one outcome."""

from bayesgmm.data.panel import Panel
from bayesgmm.models.assembly import Assembly
from bayesgmm.models.dropout import Dropout
from bayesgmm.models.membership import Membership
from bayesgmm.models.outcome import Outcome, Specification
from bayesgmm.models.priors import Priors


class Structure(Outcome):
    """An outcome with its membership model, and with any models of dropout and of missing covariates."""

    def __init__(
        self,
        spec: Specification,
        panel: Panel,
        priors: Priors,
        membership: tuple[list[str], int],
        dropout: tuple[str, str | None] | None,
    ) -> None:
        super().__init__(spec, panel, priors)
        self.membership = Membership(membership[0], panel.filled().people, membership[1], priors)
        self.dropout = Dropout(*dropout, panel, self.classes, priors) if dropout else None
        self.assembly = Assembly(panel, [self, *filter(None, [self.dropout])], self.membership, priors)
