"""The yardstick: real and third-party problems, beside plain models. See results/suite.md."""
