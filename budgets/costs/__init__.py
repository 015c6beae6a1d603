"""Prices, what time cost, and how much of each cap is used."""
