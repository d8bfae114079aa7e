"""Settings that the tests share between methods."""

from cgu_domainbed.settings import DEFAULT_METHOD, SIBLINGS_SETTINGS


def suited(settings):
    """Less those that their `method` lacks, and would refuse."""
    lacked = SIBLINGS_SETTINGS[settings.get("method", DEFAULT_METHOD)]
    return {name: value for name, value in settings.items() if name not in lacked}
