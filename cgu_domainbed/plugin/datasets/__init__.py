"""The plugin's datasets, as thin classes over `cgu_domainbed.data`."""

from cgu_domainbed.plugin.datasets.digits import CMNISTArjovsky, CMNISTMao
from cgu_domainbed.plugin.datasets.faces import YaleB
from cgu_domainbed.plugin.datasets.frozen import OfficeHomeFrozen, PACSFrozen, VLCSFrozen
from cgu_domainbed.plugin.datasets.linear import LINEAR_EXAMPLES
from cgu_domainbed.plugin.datasets.tissue import BLT, BLTSynthetic

FROZEN_PHOTOS = [PACSFrozen, VLCSFrozen, OfficeHomeFrozen]
DATASETS = [CMNISTArjovsky, CMNISTMao, BLT, BLTSynthetic, YaleB, *FROZEN_PHOTOS, *LINEAR_EXAMPLES]
