"""The tables and plots in results/ and the README, from results/records."""
