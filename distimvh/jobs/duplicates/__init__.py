"""Finding duplicates: candidate pairs, their exact distances, and the rule that keeps or drops each row."""
