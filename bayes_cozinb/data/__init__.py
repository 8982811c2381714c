"""The cohort, its readers and gene panels."""
