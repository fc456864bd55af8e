"""Single-target tracker evaluation: runs, metrics, result files and reports."""
