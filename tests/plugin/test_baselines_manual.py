"""The baselines' page against their declared settings."""

import importlib

from benchmarks.publish.tables import ROOT


def test_the_manual_gives_each_default_and_search_range(domainbed):
    manual = (ROOT / "docs" / "baselines.md").read_text("utf-8")
    for name, baseline in importlib.import_module("cgu_domainbed.plugin.baselines").BASELINES.items():
        section = manual.split(f"\n## {name}\n")[1].split("\n## ")[0]
        options = getattr(baseline, "OPTIONS", None)
        for hparam, rule in (options.rules() if options else {}).items():
            default = getattr(options, hparam)
            shown = f"{round(default, 4):g}" if isinstance(default, float) else default
            searched = " ({:g}–{:g})".format(*rule.search) if rule.search else ""
            assert any(f"`{hparam}` {shown}{searched}{end}" in section for end in (";", ".\n"))
