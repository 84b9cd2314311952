"""Gaussian processes as learners for values: models of many series, and a scored mixture of them."""
