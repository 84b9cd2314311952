"""Regression on sinusoids and on tables."""
