"""What every app uses: the clock, errors, units, names and SQL help."""
