"""Runs and model files: writing them, bringing old ones up to date, and building objects from them again."""
