"""Image data sets: where they come from, how they lie on disk, and how their classes are split."""
