"""Whatever joins hashers, sources and indexes into one command."""
