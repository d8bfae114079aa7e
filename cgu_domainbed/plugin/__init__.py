"""The only code that imports DomainBed."""


def register() -> None:
    """Add the plugin to DomainBed. A linked checkout calls this on import; calling it again is harmless."""
    from cgu_domainbed.plugin.registration import install

    install()


# Importing the host now lets its hook run `register` before any module here is half imported.
import domainbed  # noqa: E402, F401
