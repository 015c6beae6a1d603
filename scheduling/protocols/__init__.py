"""What agents and clusters' drivers say to the service. Nothing here imports Django."""
