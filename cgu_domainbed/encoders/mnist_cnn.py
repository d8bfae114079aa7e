from cgu_domainbed.encoders.conv import MNISTEncoder  # noqa: F401
