"""What people are told: their inbox, the outbox, and email and channels."""
