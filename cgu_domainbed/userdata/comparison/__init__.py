"""Does the method help on these data? Plain models and ours, each scored on sites it never trained on."""

from cgu_domainbed.userdata.comparison.front import compare
from cgu_domainbed.userdata.comparison.result import Comparison

__all__ = ["Comparison", "compare"]
