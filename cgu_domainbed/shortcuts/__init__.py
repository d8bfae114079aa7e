"""Propose views, judge them, cut: our departure from the papers, described in docs/stability.md."""
