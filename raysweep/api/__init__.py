"""Running sweeps and trials, and reading their results. The command line calls these too."""
