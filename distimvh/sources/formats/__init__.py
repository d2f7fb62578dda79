"""One reader for each format that holds vectors or codes."""
