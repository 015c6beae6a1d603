"""What people are told of their jobs and budgets."""
