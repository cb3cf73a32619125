"""The `jaxflow` command."""
