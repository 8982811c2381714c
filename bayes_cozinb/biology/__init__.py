"""Factor tables, gene pairs and enrichment."""
