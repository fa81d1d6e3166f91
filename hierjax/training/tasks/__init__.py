"""The tasks: each ties one kind of data to its models, losses and metrics."""
