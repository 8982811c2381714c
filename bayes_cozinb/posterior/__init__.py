"""Draws, their summaries, alignment, prediction and storage."""
