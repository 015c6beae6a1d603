"""Jobs, runs, nodes and devices: each change of state, and its metering."""
