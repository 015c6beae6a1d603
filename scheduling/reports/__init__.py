"""What people read: the queue, why a job waits, use, runway and statements."""
