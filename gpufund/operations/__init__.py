"""What an operator does to a whole site, straight on its database: check, audit, back up and restore."""
