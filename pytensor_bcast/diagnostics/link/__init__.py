"""Native code for this tool's Ops, by back end."""
