"""The add-only patch that `cgu link` applies. This folder ships as `cgu_domainbed.patches`."""
