"""The papers' baselines that DomainBed lacks."""

from cgu_domainbed.plugin.baselines.bite_bayes import BiteBayes
from cgu_domainbed.plugin.baselines.casn import CaSN
from cgu_domainbed.plugin.baselines.ctrans import CTrans
from cgu_domainbed.plugin.baselines.fourier import CIRL, FACT
from cgu_domainbed.plugin.baselines.grey_oracle import GreyOracle
from cgu_domainbed.plugin.baselines.icarl import ICaRL
from cgu_domainbed.plugin.baselines.irm_game import IRMGame

BASELINES = {cls.__name__: cls for cls in (ICaRL, IRMGame, CTrans, BiteBayes, CaSN, FACT, CIRL, GreyOracle)}
