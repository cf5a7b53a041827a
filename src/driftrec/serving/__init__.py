"""The service: a durable log, the models that follow it, and HTTP. It needs the `serve` extra."""
