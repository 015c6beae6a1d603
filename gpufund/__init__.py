"""The project above the apps: settings, URLs, the loop, the command line and the agent."""

import accounts.moved  # noqa: F401
