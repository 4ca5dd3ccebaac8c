"""The running service: models, their ticks, reloads and the server."""
