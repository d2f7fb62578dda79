"""The fault campaign. Each case raises unless the outcome is the clean answer or a clear error."""
