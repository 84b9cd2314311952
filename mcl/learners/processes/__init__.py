"""Gaussian processes as learners for values: the algebra, models of many series, and a mixture of them."""
