"""The whole fault campaign, of which the tests run a part. The cases are in tests/faults."""
