"""The methods that the two papers compare against. docs/methods.md says which were checked against a source."""
