"""The index format: manifests, segments and commits. docs/formats.md describes it."""
