"""Settings that the tests share between methods."""

from cgu_domainbed.settings import SIBLINGS_SETTINGS


def suited(settings):
    """Less those that their `method` lacks, and would refuse."""
    lacked = SIBLINGS_SETTINGS[settings.get("method", "CGUBayes")]
    return {name: value for name, value in settings.items() if name not in lacked}
