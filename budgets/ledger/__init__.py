"""The record of GPU time, who paid for it, and its sums."""
