"""The Ops. Their import paths and properties are part of the pickle format."""
