"""The papers' baselines that DomainBed lacks."""

from cgu_domainbed.plugin.baselines.bite_bayes import BiteBayes
from cgu_domainbed.plugin.baselines.casn import CaSN
from cgu_domainbed.plugin.baselines.cirl import CIRL
from cgu_domainbed.plugin.baselines.ctrans import CTrans
from cgu_domainbed.plugin.baselines.fact import FACT
from cgu_domainbed.plugin.baselines.grey_oracle import GreyOracle
from cgu_domainbed.plugin.baselines.icarl import ICaRL
from cgu_domainbed.plugin.baselines.irm_game import IRMGame

BASELINES: dict[str, type] = {
    baseline.__name__: baseline
    for baseline in (ICaRL, IRMGame, CTrans, BiteBayes, CaSN, FACT, CIRL, GreyOracle)
}
