"""The hooks, finding what plugins register, and starting a new plugin."""
