"""GPU time moved between accounts, and what time produced."""
