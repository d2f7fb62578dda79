"""What searches return, and writing it."""
