from cgu_domainbed.encoders.conv import SmallConvEncoder  # noqa: F401
