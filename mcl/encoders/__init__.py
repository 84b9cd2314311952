"""Encoders: phi in both papers. Each maps [tasks, examples, ...] to [tasks, examples, *features]."""
