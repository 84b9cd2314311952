"""From settings to runs, and from runs to results, sweeps and reports."""
