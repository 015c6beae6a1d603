"""The policy at work on the database: a snapshot is read, and its plan is applied."""
